"""What one program would do by itself: the rules that it breaks, and its effects on paths."""

# ruff: noqa: PTH110, PTH112  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from sidecar.features.guard import marks, rules
from sidecar.features.guard.process import STDIN, Process
from sidecar.features.guard.rules import Effect, Entry
from sidecar.syntax import split

_BRANCH_LIKE = re.compile(r"(?:feat|feature|fix|chore|release|dependabot|renovate|origin|upstream)/")
_FILE_LIKE = re.compile(
    r"^(?:\.|:/|/)|/$|[*?]|\.(?!x$)[A-Za-z]{1,6}$|(?:^|/)(?:Makefile|Dockerfile|README|LICENSE)$"
)
_ATTACHED = re.compile(
    r"(?:@|[\w.\[\]-]+(?:=@|=<|@(?=[./~]))|(?i:file|open):)([^;,]+)"
)  # @file, name=@file, FILE:file
_REMOTE = re.compile(r"[^/]+:")
_AUTHENTICATION = ("-H", "--header", "-u", "--user", "--oauth2-bearer", "--password", "-b", "-a", "--auth")
_ROUTING = re.compile(r"(?i:https?_proxy|no_proxy|pi_proxy)|SIDECAR_\w+")
_AGENT_RULE = re.compile(r"Bash\((.*?)(?::\*)?\)")  # as Claude Code's settings spell it


def broken_by(process: Process, variables: Mapping[str, str]) -> Iterator[str]:
    yield from (entry.rule for entry in _fitting(process) if entry.rule)
    if process.name == "git checkout" and _checks_out_files(process):
        yield "uncommitted"
    if process.name == "git gc" and {"now", "all"} & set(process.given.values("--prune")):
        yield "history"
    if process.name == "kill" and process.args[1:][-1:] == ["-1"]:
        yield "machine"
    starts_agent = process.is_among("agents") or (process.name, process.args[:1]) == ("sidecar", ["run"])
    if starts_agent and any(map(_ROUTING.fullmatch, variables)):
        yield "own-settings"
    if _is_sender(process) and _sends_secrets(process):
        yield "exfiltration"


def effects_of(process: Process) -> Iterator[tuple[Effect, str]]:
    for entry in _fitting(process):
        if entry.effect:
            words = (word for word in paths_in(process, entry.paths) if word and not _REMOTE.match(word))
            yield from ((entry.effect, word) for word in words)
    if process.name == "dd":
        yield from (
            ("format" if marks.is_unknown(word) else "replace", word) for word in process.setting("of")
        )
    if process.name == "mv" and process.args[-1:] == ["/dev/null"]:
        yield from (("wipe", word) for word in paths_in(process, "sources"))
    if _is_sender(process):
        texts = (*process.given.operands, *(value for _, value in process.given.options))
        yield from (("send", found[1].strip('"')) for text in texts if (found := _ATTACHED.match(text)))


def may_read(process: Process) -> Iterator[str]:
    """Any argument may name a file, unless it is plainly prose or a pattern."""
    patterns = process.given.operands[:1] if process.is_among("pickers") else []
    for word in process.args if process.name not in ("echo", "printf") else ():
        if word not in patterns and ("/" in word or " " not in word):
            yield word.rpartition("=")[2].lstrip("@")


def is_denied(process: Process, pattern: str) -> bool:
    """Whether it has the pattern's program, its options in any order, and its other words in order."""
    program, *words = _AGENT_RULE.sub(r"\1", pattern).split() or [""]
    name, *subcommand = process.name.split() or [""]
    if not any(fnmatchcase(text, program) for text in (name, process.word, process.word.rpartition("/")[2])):
        return False
    wanted, given = split(words), split(subcommand + process.args)
    operands = iter(given.operands)
    return all(given.has(option) for option, _ in wanted.options) and all(
        word == "*" or any(fnmatchcase(operand, word) for operand in operands) for word in wanted.operands
    )


def _fitting(process: Process) -> Iterator[Entry]:
    for entry in rules.entries().get(process.name, ()):
        given, words = process.given, entry.words.split()
        if (
            not given.has("--help", *entry.unless.split())
            and (not entry.when or given.has(*entry.when.split()))
            and (not entry.operand or any(re.fullmatch(entry.operand, word) for word in given.operands))
            and len(given.operands) >= len(words)
            and all(map(_is_one_of, given.operands, words))
        ):
            yield entry


def _is_one_of(word: str, choices: str) -> bool:
    return any(fnmatchcase(word, choice) for choice in choices.split("|"))


def paths_in(process: Process, which: str) -> list[str]:
    operands = process.given.operands
    folders = process.given.values("-t", "--target-directory") if process.name != "rsync" else []
    sources, target = (operands, folders[0]) if folders else (operands[:-1], "".join(operands[-1:]))
    match which:
        case "operands":
            return operands
        case "rest":
            return operands[1:]
        case "sources":
            return sources
        case "inside-last":
            return [
                f"{target}/*"
                if any(source.endswith("/") for source in sources)
                else f"{target}/{marks.SOME_NAME}"
            ]
        case "destination" if folders or target.endswith("/") or os.path.isdir(process.path(target)):
            return [f"{target}/{source.rstrip('/').rpartition('/')[2]}" for source in sources]
        case "destination":
            return [target] * bool(sources)
    return [word for word in process.given.values(*which.split()) if word != "-"]


def _checks_out_files(process: Process) -> bool:
    """`git checkout NAME` takes a branch or a path, and we do not ask git which."""
    given = process.given
    if given.has("--ours", "--theirs", "--help", "-b", "-B", "--orphan", "--detach", "-t", "--track"):
        return False
    if "--" in process.args[:-1] or len(given.operands) > 1:
        return True
    name = "".join(given.operands)
    is_file_like = _FILE_LIKE.search(name) and not _BRANCH_LIKE.match(name)
    return bool(name) and bool(is_file_like or os.path.exists(process.path(name)))


def _is_sender(process: Process) -> bool:
    if process.name in ("gh", "glab"):
        return process.args[:1] not in (["secret"], ["auth"], ["variable"], ["ssh-key"])  # made for secrets
    return process.is_among("senders") or (process.name, process.args[:1]) == ("openssl", ["s_client"])


def _sends_secrets(process: Process) -> bool:
    """One value out of a credential file may authenticate a request, or be a part of its address."""
    given = process.given
    data = [value for option, value in given.options if option not in _AUTHENTICATION]
    named = (re.split("[@<]", word.partition(";")[0])[-1] for word in data)
    if process.name not in ("curl", "wget") or any(name in (*STDIN, ".") for name in named):
        data.append(process.stdin)
    return any(marks.SECRET in word for word in process.args) or any(map(marks.holds_secret, data))
