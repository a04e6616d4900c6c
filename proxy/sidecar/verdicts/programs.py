"""What a program would run in turn, as `xargs` does, and what it would print or write."""

import base64
import itertools
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sidecar.syntax import Unreadable, scripts, split
from sidecar.syntax.arguments import SHELLS, shell_arguments
from sidecar.syntax.words import unescape
from sidecar.verdicts import irreversible, marks, rules
from sidecar.verdicts.process import STDIN, Process, paths_in
from sidecar.verdicts.situation import GLOB

_CODE_OPTIONS = ("-c", "-e", "-E", "-p", "-r", "--eval", "--print", "-Command")
_SCRIPT_NAMES = ("sh", "install", "installer", "setup")
_SPAWN = re.compile(r"\bspawn ([^;\n]+)")
_MAX_ITEMS = 200
_MAX_LINE = 2000


@dataclass(frozen=True, slots=True)
class Line:
    """Text for a shell."""

    text: str
    arguments: list[str] = field(default_factory=list)
    is_guess: bool = False  # it may not be shell at all
    in_same_shell: bool = False


def run_by(process: Process) -> Iterator[Line | list[str]]:
    name = process.name
    if name in SHELLS:
        yield from _shell(process)
    elif name == "eval":
        yield Line(" ".join(process.args), in_same_shell=True)
    elif name in ("source", ".") and process.args:
        yield Line(process.read(process.args[0]), in_same_shell=True)
    elif name in ("xargs", "parallel"):
        yield from _for_each_item(process)
    elif name in ("find", "fd"):
        for command in _run_for_each(process):
            yield from _filled(command, "{}", _found_by(process))
    elif process.word == "-":  # what `uv run -` leaves
        yield ["python"]
    elif process.is_among("interpreters"):
        yield from _interpreter(process)
    elif "/" in process.word and (text := process.disk.written_to(process.path(process.word))):
        if text != marks.DOWNLOAD or name.endswith(_SCRIPT_NAMES):  # a downloaded binary is an install
            yield Line(text, process.args, is_guess=True)
    else:
        yield from (Line(text, is_guess=True) for text in _handed_on(process))


def _shell(process: Process) -> Iterator[Line]:
    given = shell_arguments([process.name, *process.args])
    operands = given.operands
    is_foreign = process.name in ("fish", "csh", "tcsh")
    if given.has("-n", "--version"):
        return
    if given.has("-c") and operands:
        yield Line(operands[0], operands[2:], is_foreign)
    elif operands and not given.has("-s"):
        yield Line(process.read(operands[0]), operands[1:], is_foreign)
    else:
        yield Line(process.stdin, operands, is_foreign)


def _for_each_item(process: Process) -> Iterator[Line | list[str]]:
    given = process.leading
    command, source = given.operands or ["echo"], process.stdin
    if ":::" in command:
        command, source = command[: command.index(":::")], "\n".join(command[command.index(":::") + 1 :])
    if files := given.values("-a", "--arg-file"):
        source = process.read(files[0])
    slot = next(iter(given.values("-I", "-J", "--replace")), "") or "{}"
    has_slot = any(slot in word for word in command)
    is_whole_lines = has_slot or given.has("-0", "--null", "-d")
    items = source.replace("\0", "\n").splitlines() if is_whole_lines else source.split()
    items = list(dict.fromkeys(items)) or [marks.UNKNOWN]
    for argv in _filled(command, slot, items) if has_slot else [command + items]:
        if process.name == "parallel":  # it hands a shell the words, whose quotes a careful user has doubled
            yield Line(" ".join(argv), is_guess=True)
        yield argv


def _filled(command: list[str], slot: str, items: list[str]) -> Iterator[list[str]]:
    for item in items if len(items) <= _MAX_ITEMS else [marks.derived(*items)]:
        yield [word.replace(slot, item) for word in command]


def _interpreter(process: Process) -> Iterator[Line | list[str]]:
    given = process.leading
    if modules := given.values("-m"):
        yield [modules[0], *given.operands]
        return
    if given.has("--version", "-V"):
        return
    if given.operands and given.operands[0].rpartition("/")[2] in rules.irreversible_programs():
        yield given.operands  # as in `php artisan …`
    operands = split(given.operands[1:]).operands if given.operands[:1] == ["run"] else given.operands
    inline = [code for code in given.values(*_CODE_OPTIONS) if code]
    if inline == ["e"] and operands:  # `node -pe CODE`
        inline = operands[:1]
    script = next((word for word in operands[:1] if not word.startswith("--")), STDIN[0])
    code = "\n".join(inline) or process.read(script)
    is_url = not inline and script.startswith(("http://", "https://"))
    if is_url or (marks.DOWNLOAD in code and marks.is_unknown(code)):
        yield Line(marks.DOWNLOAD)
    texts = [code] if process.name == "pwsh" else _run_by_code(code)  # its pipelines read as a shell's do
    yield from (Line(text, is_guess=True) for text in texts)


def _run_by_code(code: str) -> list[str]:
    try:
        return scripts.read(code).guesses
    except Unreadable:
        return []  # what a program does inside is beyond the guard in any case


def _handed_on(process: Process) -> list[str]:
    match process.name, process.args:
        case "git submodule", ["foreach", *command]:
            return [" ".join(word for word in command if word != "--recursive")]
        case "git bisect", ["run", *command]:
            return [" ".join(command)]
        case "git rebase", _:
            return process.given.values("-x", "--exec")
        case "tmux", ["send-keys" | "send" | "new-session" | "new" | "new-window" | "split-window", *words]:
            return [word for word in split(words, ("-n", "-s", "-t", "-c")).operands if " " in word]
        case "concurrently" | "hyperfine", words:
            return words
        case "expect", _:
            return _SPAWN.findall(" ".join([*process.args, process.stdin]))
        case "at" | "batch", _:
            return [process.stdin]
        case "awk", _:
            return _run_by_code("".join(process.given.operands[:1]))
    return []


_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_NARROWS = (
    *("-path", "-ipath", "-wholename", "-regex", "-iregex", "-empty", "-size", "-newer", "-newermt", "-perm"),
    *("-mtime", "-mmin", "-atime", "-amin", "-ctime", "-cmin", "-user", "-lname", "-xtype", "-inum"),
)
_FD_RUNS = ("-x", "--exec", "-X", "--exec-batch")


def _found_by(process: Process) -> list[str]:
    if process.name == "find":
        return _find(process.args)
    if process.name == "ls":
        operands = process.given.operands
        as_given = [word for word in operands if process.given.has("-d") or GLOB.search(word)]
        return as_given or [marks.SOME_NAME if operands else "*"]
    own = list(itertools.takewhile(lambda word: word not in _FD_RUNS, process.args))
    starts = Process.of(["fd", *own], process.folder, "", process.disk).given.operands[1:]
    return [f"{start}/{marks.SOME_NAME}" for start in starts or ["."]]


def _run_for_each(process: Process) -> Iterator[list[str]]:
    """The commands that `find` or `fd` would run, with `{}` for each path."""
    words = iter(process.args)
    for word in words:
        if word == "-delete":
            yield ["rm", "-r", "{}"]
        elif word in (_RUNS if process.name == "find" else _FD_RUNS):
            command = list(itertools.takewhile(lambda word: word not in (";", "+"), words))
            yield command if process.name == "find" or "{}" in command else [*command, "{}"]


def _find(args: list[str]) -> list[str]:
    args = list(itertools.dropwhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), args))
    starts = list(itertools.takewhile(lambda word: not word.startswith(("-", "(", "!")), args))
    names = _names(args[len(starts) :])
    return [
        f"{start}/{depth}{name}"
        for start in starts or ["."]
        for name in names
        for depth in ("", f"{marks.SOME_NAME}/")[: 1 if ("-maxdepth", "1") in itertools.pairwise(args) else 2]
    ]


def _names(tests: list[str]) -> list[str]:
    """What the tests narrow the search to. Negated and pruned names narrow nothing."""
    names: list[str] = []
    paths: list[str] = []
    is_narrowed = holds_nothing = False
    for before, test, value in zip(["", *tests], tests, [*tests[1:], ""], strict=False):
        if test in _RUNS or test == "-delete":
            if before == "-o":  # as in `-name a -o -delete`, which takes all the rest
                return ["*"]
            break
        if (before, test) == ("-prune", "-o"):
            names, paths, is_narrowed = [], [], False
        elif before not in ("!", "-not"):
            names += [value] if test in ("-name", "-iname") else []
            is_narrowed |= test in _NARROWS
            holds_nothing |= test in ("-empty", "-xtype") or (test, value) == ("-type", "l")
            name = value.removesuffix("/*").rpartition("/")[2]
            paths += [name] if test in ("-path", "-ipath") and name.strip("*") else []
    if holds_nothing and "-o" not in tests:
        return [marks.NO_WORK]
    return names or paths or [marks.SOME_NAME if is_narrowed else "*"]


_FORMAT = re.compile(r"%[-\d.]*[sbqd]")
_LISTS_FILES = ("git ls-files", "git diff", "git grep", "git status")
_DUMPS_CODE = re.compile(r"(?:os\.environ|process\.env)\s*[),]")
_PRINTS_REMOTE = re.compile(r"gh (api|gist view) |aws s3 cp s3:|(gsutil|rclone|gcloud storage) cat ")
_PRINTS_TOKEN = re.compile(r"gh auth token|gcloud auth .*print-|aws configure (get|export)|security find-")


def printed_by(process: Process) -> str:
    if (text := _computed(process)) is not None:
        return text
    if _dumps_secrets(process):
        return marks.SECRET
    if re.fullmatch(rules.irreversible().prints_wipes, str(process)[:_MAX_LINE]):
        return f"{marks.UNKNOWN};\nDROP TABLE each that the dump has;"
    if irreversible.lists_many(process):
        return marks.MANY
    if marks.MANY in process.stdin and irreversible.narrows(process):
        return marks.UNKNOWN
    if _PRINTS_REMOTE.match(str(process)):
        return marks.DOWNLOAD
    if process.is_among("downloaders"):
        return marks.DOWNLOAD if _downloaded_to(process) is None else ""
    if process.is_among("silent"):
        return ""
    if process.is_among("digests"):
        return "0"
    if process.name in ("find", "fd", "ls"):
        return "\n".join(_found_by(process))
    if process.name == "git ls-files" and process.given.has("-o", "--others") and not process.given.operands:
        return "*"  # all that is untracked, as `git clean` would take
    if process.name in _LISTS_FILES:
        return marks.SOME_NAME
    return _filtered(process)


def written_by(process: Process, printed: str) -> Iterator[tuple[str, str]]:
    """Each file that it would write, with what would be in it."""
    given = process.given
    if process.name in ("cp", "mv", "install"):
        sources = map(process.read, paths_in(process, "sources"))
        yield from zip(paths_in(process, "destination"), sources, strict=False)
    elif process.name == "tee":
        yield from ((word, process.stdin) for word in given.operands)
    elif process.name == "zip" and given.operands:
        yield given.operands[0], marks.derived(*map(process.read, given.operands[1:]))
    elif process.name == "tar" and given.has("-c", "--create"):
        yield from ((word, printed) for word in given.values("-f", "--file"))
    elif process.is_among("downloaders") and (name := _downloaded_to(process)):
        yield name, marks.DOWNLOAD


def _downloaded_to(process: Process) -> str | None:
    given = process.given
    is_curl = process.name == "curl"
    named = given.values(*(("-o", "--output") if is_curl else ("-O", "--output-document")))
    if named:
        return None if named[0] in ("-", "/dev/stdout", "/dev/fd/1") else named[0]
    if process.name == "wget" or (is_curl and given.has("-O", "--remote-name")):
        folders = given.values("--output-dir", "-P", "--directory-prefix")
        names = (url.partition("?")[0].rpartition("/")[2] for url in given.operands if "/" in url)
        return next((posixpath.join(*folders, name) for name in names), None)
    return None


def _computed(process: Process) -> str | None:
    """The output of the small programs that scripts build paths and commands with."""
    places = process.disk.places
    match process.name, process.given.operands:
        case "echo", _:
            options = re.match(r"(?:-[neE]+ )*", text := " ".join(process.args))
            return unescape(text[options.end() if options else 0 :]) + "\n"
        case "printf", _ if process.args:
            return _printf(unescape(process.args[0]), process.args[1:])
        case "pwd", _:
            return process.folder
        case "whoami", _:
            return places.home.rpartition("/")[2]
        case "mktemp", operands:
            folders = [folder for folder in process.given.values("-p", "--tmpdir") if folder]
            in_temp = not operands or process.given.has("-t", "--tmpdir")
            return posixpath.join(*(folders or ["/tmp"] * in_temp), *(operands or ["tmp.XXXXXX"]))
        case "dirname", [path] if not marks.is_unknown(path):
            return posixpath.dirname(path.rstrip("/")) or "."
        case "basename", [path, *_]:
            return marks.SOME_NAME if marks.is_unknown(path) else path.rstrip("/").rpartition("/")[2]
        case "realpath" | "readlink", [path]:
            return process.path(path)
        case "which" | "command" | "type", [program]:
            return f"/usr/bin/{program}"
        case "git rev-parse", [] if process.given.has("--show-toplevel"):
            is_ours = places.project and f"{process.folder}/".startswith(f"{places.project}/")
            return places.project if is_ours else marks.UNKNOWN
        case "base64", [] if process.given.has("-d", "-D", "--decode"):
            with suppress(ValueError):
                return base64.b64decode(process.stdin).decode()
    return None


def _printf(template: str, values: list[str]) -> str:
    pieces = _FORMAT.split(template)
    count = len(pieces) - 1
    if not count or len(template) * len(values) > 100_000:
        return marks.derived(template, *values) if count else template
    padded = values + [""] * (-len(values) % count) if values else [""] * count
    return "".join(
        (pieces[0] if index % count == 0 else "") + value + pieces[index % count + 1]
        for index, value in enumerate(padded)
    )


def _dumps_secrets(process: Process) -> bool:
    if process.name in ("env", "printenv", "export", "declare", "typeset"):
        return not process.given.operands
    if process.is_among("interpreters"):
        return any(_DUMPS_CODE.search(word) for word in process.args)
    if process.name == "jq":
        return process.given.operands[:1] in (["env"], ["$ENV"])
    if process.name == "kubectl":
        return process.given.operands[:2] in (["get", "secrets"], ["config", "view"])
    if process.name == "security":  # the Keychain of a Mac
        return process.given.operands[:1] in (["dump-keychain"], ["export"])
    if process.name == "gpg":
        return process.given.has("--export-secret-keys", "--export-secret-key")
    return process.name == "set" and not process.args


def _filtered(process: Process) -> str:
    given = process.given
    picks = process.is_among("pickers")
    files = process.setting("if") if process.name == "dd" else []
    if picks or process.is_among("printers") or process.name == "cut":
        files = given.operands[picks and not given.has("-e") :] * (process.name != "tr")
    if picks and given.has("-l", "--files", "--files-with-matches"):
        return "\n".join(f"{file}/{marks.SOME_NAME}" for file in files or ["."])
    folders = given.values("-C", "--directory") if process.name == "tar" else []
    texts = [process.read(file if file in STDIN else posixpath.join(*folders[-1:], file)) for file in files]
    if not files or process.name != "cat":
        texts.append(process.stdin)
    if process.is_among("line_filters"):
        text = "\n".join(filter(None, texts))
        # Some of a folder's entries are no longer all of them.
        text = re.sub(r"(?<![^/\n])\*$", marks.SOME_NAME, text, flags=re.MULTILINE) if picks else text
    elif process.name in ("sed", "awk", "cut") and process.stdin in (marks.SOME_NAME, "*") and not files:
        text = process.stdin  # cut out of a list of files
    else:
        text = marks.derived(*texts, *process.args) + marks.PICKED * bool(_PRINTS_TOKEN.match(str(process)))
    return text.replace(marks.SECRET, marks.PICKED) if picks or process.name == "cut" else text
