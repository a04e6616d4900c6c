"""What a program would print or write: the text where that is plain, or else marks for its origin."""

import base64
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from sidecar.features.guard import listings, marks
from sidecar.features.guard.entries import paths_in
from sidecar.features.guard.process import STDIN, Process
from sidecar.syntax.words import unescape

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
    if _PRINTS_REMOTE.match(str(process)):
        return marks.DOWNLOAD
    if process.is_among("downloaders"):
        return marks.DOWNLOAD if _downloaded_to(process) is None else ""
    if process.is_among("silent"):
        return ""
    if process.is_among("digests"):
        return "0"
    if process.name in ("find", "fd", "ls"):
        return "\n".join(listings.found_by(process))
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
