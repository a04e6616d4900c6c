"""Comparing paths, either of which may hold globs, without looking at the disk."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase, translate

type Parts = tuple[str, ...]

GLOB = re.compile(r"[*?\[(]")
_ALL_BUT = re.compile(r"!\(.*\)")
_QUALIFIER = re.compile(r"(?<=\*)\([DN./]+\)$")  # zsh's, as in `*(DN)`


def parts_of(path: str) -> Parts:
    return tuple(part for part in path.split("/") if part)


def may_name(glob: str, name: str) -> bool:
    """As the shell expands it, where only a dot matches a leading dot."""
    if glob == name or not GLOB.search(glob):
        return glob == name
    return name.startswith(".") == glob.startswith(".") and fnmatchcase(name, _ALL_BUT.sub("*", glob))


def is_everything(glob: str) -> bool:
    return _QUALIFIER.sub("", glob).strip("*") in ("", "?", ".?") or _ALL_BUT.fullmatch(glob) is not None


def is_below(path: Parts, folder: Parts) -> bool:
    return len(path) > len(folder) and path[: len(folder)] == folder


def may_hold(path: Parts, inner: Parts) -> bool:
    """Whether the path may be `inner`, or a folder above it."""
    return len(path) <= len(inner) and all(map(may_name, path, inner))


class Patterns:
    """A pattern covers what is below it; a relative one matches at any depth. Case is ignored."""

    def __init__(self, patterns: Iterable[str]) -> None:
        expanded = [text.lower() for text in patterns]
        self._anchored = [parts_of(text) for text in expanded if text.startswith("/")]
        floating = (parts_of(text.removeprefix("./")) for text in expanded if not text.startswith("/"))
        self._floating = [kept for parts in floating if (kept := parts[parts[:1] == ("**",) :])]
        # Most paths have no part that ends any pattern, and one search finds that out.
        ends = (part for pattern in (*self._anchored, *self._floating) for part in pattern[-1:] or ["*"])
        self._end = re.compile("|".join(map(translate, ends)) or "(?!)")

    def cover(self, path: Parts) -> bool:
        path = tuple(part.lower() for part in path)
        if not any(self._end.match(part) or GLOB.search(part) for part in path):
            return False
        return any(_starts(path, pattern) for pattern in self._anchored) or any(
            _starts(path[depth:], pattern) for pattern in self._floating for depth in range(len(path))
        )

    def lie_in(self, folder: Parts) -> bool:
        folder = tuple(part.lower() for part in folder)
        fixed = (pattern for pattern in self._anchored if "*" not in pattern[:-1])
        return any(may_hold(folder, pattern) for pattern in fixed)


def _starts(path: Parts, pattern: Parts) -> bool:
    for index, wanted in enumerate(pattern):
        if wanted == "**":
            return any(_starts(path[skip:], pattern[index + 1 :]) for skip in range(index, len(path) + 1))
        if index == len(path) or not _may_be(path[index], wanted):
            return False
    return True


def _may_be(part: str, wanted: str) -> bool:
    # `*.json` and `.*` could be anything; only a glob that starts like the name is taken to mean it.
    return fnmatchcase(part, wanted) or (
        part[:2] == wanted[:2] and "*" not in part[:2] and may_name(part, wanted)
    )
