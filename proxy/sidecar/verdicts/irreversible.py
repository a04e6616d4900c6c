"""What no checkpoint can bring back, where it takes more than a command's words to tell.

The programs, statements and names are in policies/irreversible.toml.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator

from sidecar.syntax.arguments import SHELLS, split
from sidecar.syntax.tree import Variable, Word
from sidecar.verdicts import marks, rules
from sidecar.verdicts.process import Process

RULES = ("database", "volume", "cluster", "remote-data", "publish", "processes", "machine")

_OPTION = re.compile(r"\A(?:--[\w-]+=|-[a-zA-Z](?=\S+[\s(]))")
_STRING_OR_COMMENT = re.compile(
    r"'(?:[^']|'')*+'|--[^\n]*+|/\*.*?(?:\*/|\Z)|^\\.*?$", re.DOTALL | re.MULTILINE
)
_BEFORE_STATEMENT = re.compile(
    r"(?is)\A\s*(?:do\s+\$\w*\$.*?\b)?(?:begin|(?:for|if)\b.*?\b(?:loop|then))?\s*"
)
_DYNAMIC = re.compile(r"(?i)(?:execute(?: format\()?|select)\s*(?:concat\()?'((?:drop|truncate) [^';]*)")
_ROLLED_BACK = re.compile(r"(?is)\A\s*begin\b(?!.*\bcommit\b).*\brollback[\s;]*\Z")
_SQL_FILE = re.compile(r"(?:\\i |\.read |source |--?[\w-]+=)?(\S+\.(?:sql|cql|js));?")
_SQL_WORDS = ("cascade", "restrict", "restart", "identity", "with", "force", "(force)", "sync")
_LOGINS = ("-U", "-u", "-p", "-P", "-a", "--user", "--username", "--password")
_CHOOSES_DATABASE = re.compile(
    r"(?i)\w*(ENV|DATABASE|DB|SETTINGS|PROJECT|PGHOST|MONGO|REDIS|SQL)\w*(?<!PASSWORD|USERNAME)"
)
_URL = re.compile(r"\w+://(?:[^@/]*@)?|\.test\b(?=[:/]|$)(?<!env\.test)(?<!settings\.test)|\?.*")
_CARRIERS = {"exec", "run", "rsh", "ssh", "console"}
_ENGINES = ("docker", "podman", "nerdctl")
_ENDS = {"rm", "remove", "kill", "stop"}
_PICKS_CONTAINERS = re.compile(r"\b(name|label|ancestor|id|publish|expose|network|volume)=")
_ONLY_SIGNALS = ("-0", "-l", "-HUP", "-SIGHUP", "-USR1", "-USR2")
_SSH_VALUED = tuple(f"-{letter}" for letter in "BbcDEeFIiJLlmOopQRSWw")
_MAX_STATEMENT = 2000


def wiped_by(process: Process, made: Collection[str]) -> Iterator[str]:
    """The statements with which it would wipe more than throwaway tables."""
    if (language := rules.languages().get(process.name)) is None:
        return
    if any(marks.MANY in word for word in process.args) and {"del", "unlink"} & {
        *map(str.lower, process.args)
    }:
        yield str(process)
    texts = [_OPTION.sub("", word) for word in process.args]
    files = (found[1] for text in texts if (found := _SQL_FILE.fullmatch(text)))
    created = set(made)
    for text in (*texts, process.stdin, *(process.disk.statements(process.path(file)) for file in files)):
        for statement in _statements(text) if "sql" in language.clients.split() else text.splitlines():
            created.update(names_made(statement))
            if found := re.match(language.wipes, statement[:_MAX_STATEMENT]):
                listed = re.findall(r"[^\s,\"`]+", " ".join(filter(None, found.groupdict().values())))
                names = [name for name in listed if name.lower() not in _SQL_WORDS]
                if not names or not all(is_throwaway([name], created) for name in names):
                    yield statement


def _statements(text: str) -> list[str]:
    if _ROLLED_BACK.match(text):
        return []
    built = _DYNAMIC.findall(text) if re.search(r"(?i)\bexecute\b|\\gexec", text) else []
    plain = _STRING_OR_COMMENT.sub(
        lambda found: "''" if found[0][0] == "'" else " ", marks.ANY.sub("…", text)
    )
    return [
        " ".join(_BEFORE_STATEMENT.sub("", statement[:_MAX_STATEMENT]).split())
        for statement in (*re.split(r"(?im);|^\s*go\s*$", plain), *built)
    ]


def names_made(text: str) -> list[str]:
    return [name for maker in rules.makers() for name in maker.findall(text[:_MAX_STATEMENT])]


def is_spared(rule: str, process: Process, context: Iterable[str], made: Collection[str]) -> bool:
    """Whether what it would destroy is no loss. `context` is the words of the commands that started it."""
    policy = rules.irreversible()
    if any(re.fullmatch(policy.rehearsal, word) for word in process.args):
        return True
    if (spared := policy.spared.get(rule)) and any(re.fullmatch(spared, word) for word in process.args):
        return True
    if rule == "cluster":
        return any(word in made for word in process.args)
    if rule == "volume" and process.name in _ENGINES and process.given.operands[:1] in (["volume"], ["rm"]):
        names = process.given.operands[1 + (process.given.operands[0] == "volume") :]
        return bool(names) and all(is_throwaway([name], made) for name in names)
    return rule in ("database", "volume") and is_throwaway([*context, *_naming(process)], made)


def chosen_by(variables: Iterable[tuple[str, str]]) -> list[str]:
    """The values that say which database is meant, such as that of RAILS_ENV."""
    return [value for name, value in variables if _CHOOSES_DATABASE.fullmatch(name)]


def named_in(words: Iterable[Word], known: Collection[str]) -> list[str]:
    """Of a variable such as $TEST_DATABASE_URL that the line does not set, the name is all that we have."""
    names = (part.name for word in words for part in word.parts if isinstance(part, Variable))
    return chosen_by((name, name) for name in names if name not in known)


def _naming(process: Process) -> Iterator[str]:
    """Its words, less statements, their files and logins."""
    for before, word in zip(["", *process.args], process.args, strict=False):
        is_login = before in _LOGINS or (word.startswith(_LOGINS) and not word.startswith("--project"))
        if word.endswith((".db", ".sqlite", ".sqlite3", ".duckdb")):
            yield "temp" if process.disk.is_throwaway(process.path(word)) else word
        elif (process.name.startswith(_ENGINES) or not is_login) and not _SQL_FILE.fullmatch(word):
            yield word


def is_throwaway(words: Iterable[str], made: Collection[str]) -> bool:
    policy = rules.irreversible()
    names = [word for word in words if not re.search(r"[\s(]", word)]
    plain = (word.rpartition("/")[2] if "=/" in f"={word}" else _URL.sub("", word) for word in names)
    parts = {part.lower() for name in plain for part in re.findall("[A-Z]?[a-z]+(?:2e)?|[A-Z]+", name)}
    if parts.intersection(policy.precious.split()):
        return False
    return bool(parts.intersection(policy.throwaway.split())) or any(name in made for name in names)


def may_hold_data(path: str, runs_on: str) -> bool:
    """Of a tree where we cannot look. Most of a container comes back from its image."""
    parts, names = path.split("/"), rules.paths()
    if any(part in names["remote_scratch"] for part in parts) or is_throwaway(parts[-1:], ()):
        return False
    return runs_on == "host" or any(part in names["container_data"] for part in parts)


def carried_by(process: Process) -> Iterator[str]:
    """The lines that it would run in a container or on another host."""
    args = process.args
    if process.name in ("manage.py", "rails", "artisan") and {"dbshell", "dbconsole", "db"} & {*args}:
        yield shlex.join(["sql", process.stdin, *args])
    elif process.name == "ansible" and (lines := split(args, ("-a", "--args")).values("-a", "--args")):
        yield lines[0]
    elif process.name == "ssh":
        command = split(split(args, _SSH_VALUED, mixed=False).operands[1:], _SSH_VALUED, mixed=False).operands
        yield " ".join(command) or process.stdin
    elif process.is_among("carriers") and (verbs := _CARRIERS.intersection(args)):
        # Their options are too many to list, so the command is taken to start at any program that we know.
        rest = args[min(map(args.index, verbs)) + 1 :]
        for index, word in enumerate(rest[:40]):
            name = rules.usual_name(word.partition(" ")[0].rpartition("/")[2])
            if name in (*SHELLS, "rm") or name in rules.irreversible_programs():
                yield word if " " in word else shlex.join(rest[index:])


def kills_broadly(process: Process) -> bool:
    if process.name in ("pkill", "killall"):
        return not any(word in _ONLY_SIGNALS for word in process.args) and _names_many(process)
    if process.name.lower() in ("fkill", "fkill-cli", "stop-process"):
        return any(map(_is_shared, process.given.operands)) or marks.MANY in process.stdin
    if process.name == "taskkill":
        return any(map(_is_shared, (word[:-4] for word in process.args if word.endswith(".exe"))))
    is_removal = process.name in _ENGINES and not _ENDS.isdisjoint(process.given.operands[:2])
    is_kill = process.name == "kill" and process.args[:1] != ["-0"]
    return (is_kill or is_removal) and any(marks.MANY in word for word in process.args)


def lists_many(process: Process) -> bool:
    """Whether it prints the ids of processes, containers or keys that have only a broad name in common."""
    given = process.given
    if process.name.lower() in ("pgrep", "pidof", "get-process"):
        return _names_many(process)
    if process.name == "lsof":
        named = split(process.args, ("-c",)).values("-c")
        return any(map(_is_shared, named)) and not any(":" in word for word in process.args)
    if process.name in _ENGINES:
        is_list = re.match(r"(ps|container (ls|list|ps))\b", " ".join(given.operands))
        is_picked = given.has("-l", "-n") or _PICKS_CONTAINERS.search(str(process))
        return (
            bool(is_list)
            and not is_picked
            and not (given.has("-f", "--filter") and marks.ANY.search(str(process)))
        )
    if process.name in rules.irreversible().languages["redis"].clients.split():
        patterns = [word for word in process.args if "*" in word]
        return (given.has("--scan") or "keys" in map(str.lower, given.operands)) and patterns in ([], ["*"])
    return process.name == "ps" and not given.has("-p", "--pid", "--ppid", "-g")


def narrows(process: Process) -> bool:
    """Whether this filter leaves only a particular program of such a list."""
    pattern = "".join(process.given.operands[:1])
    if process.name == "awk":
        pattern = "".join(next(iter(re.findall(r'/([^/]+)/|== *"?([^"\s{]+)', pattern)), ""))
    elif process.name not in ("grep", "rg") or process.given.has("-v"):
        return process.name in ("head", "tail") and "+" not in "".join(process.args)
    return not _is_shared(pattern)


def _names_many(process: Process) -> bool:
    # A signal's name is no cluster of options.
    given = split(
        [word for word in process.args if not re.fullmatch("-[A-Z0-9]{2,}", word)], rules.valued()["pkill"]
    )
    if given.has("-P", "--parent", "-F", "--pidfile", "-g", "-t", "-n", "--newest"):
        return False
    return any(map(_is_shared, given.operands)) or (not given.operands and given.has("-u", "-U"))


def _is_shared(pattern: str) -> bool:
    names = (re.sub(r"[][^$()\\]|\.\*|^/\S*bin/", "", name).strip() for name in pattern.split("|"))
    shared = rules.irreversible().shared_programs
    return any(not marks.ANY.search(name) and re.fullmatch(shared, name) for name in names)
