"""Search results with each path written once."""

import re
from collections.abc import Iterator
from itertools import groupby
from posixpath import commonpath, dirname
from typing import NamedTuple

from sidecar.features.shrink.lines import Line, key_errors

# What starts with a digit is more likely a time or an address than a path.
_MATCH = re.compile(r"(?![\[(]?\d)([^\s:]{1,300}):(?=\d+:)")
_UNNUMBERED = re.compile(r"([^\s:]{1,300}\.[a-z]{1,5})(?=:[^:\d])")
_CONTEXT = re.compile(r"([^\s:]{1,300}?\.[A-Za-z]\w{0,9})-(?=\d+-)")
_LISTED = re.compile(r"[\w./@~][^\s:]{0,300}/(?=[^\s:/]+/?$)")
_ABSOLUTE = re.compile(r"/\w[^\s:]*")
_MIN_SAVED_CHARS = 24


class _Member(NamedTuple):
    heading: str
    line: Line
    rest: str  # what stands for the line under its heading


def grouped(lines: list[Line], keep_errors: bool) -> list[Line]:
    """With `keep_errors`, the first and last error lines stay whole."""
    whole = {lines[at][1] for at in key_errors(lines)} if keep_errors else set()
    return _from_common_folder(_under_headings(lines, whole), whole)


def _under_headings(lines: list[Line], whole: set[str]) -> list[Line]:
    """`path:12:text` lines go under their path, and listed paths under their folder."""
    headed: list[Line] = []
    for heading, group in groupby(_members(lines), key=lambda member: member.heading):
        members = list(group)
        short = [line if line[1] in whole else (line[0], rest) for _, line, rest in members]
        saved = sum(len(member.line[1]) - len(text) for member, (_, text) in zip(members, short, strict=True))
        if saved - len(heading) < _MIN_SAVED_CHARS:
            headed += [member.line for member in members]
        else:
            headed += [(short[0][0], heading), *short]
    return headed


def _members(lines: list[Line]) -> Iterator[_Member]:
    heading = ""
    for line in lines:
        rest = text = line[1]
        if found := _MATCH.match(text) or _CONTEXT.match(text) or _UNNUMBERED.match(text):
            if not _is_same_file(heading, found[1] + ":"):
                heading = found[1] + ":"
            rest = text[found.end() :]
        elif found := _LISTED.match(text):
            heading, rest = found[0], " " + text[found.end() :]
        elif text != "--":  # grep's mark between two stretches of context
            heading = ""
        yield _Member(heading, line, rest)


def _is_same_file(one: str, other: str) -> bool:
    """Claude Code's Grep gives some lines of a file its absolute path, and others a relative one."""
    short, long = sorted((one, other), key=len)
    return short == long or ("/" in short and long.startswith("/") and long.endswith("/" + short))


def _from_common_folder(lines: list[Line], whole: set[str]) -> list[Line]:
    """Absolute paths become relative to the folder that they share."""
    paths = {
        at: found[0]
        for at, (_, text) in enumerate(lines)
        if text not in whole and (found := _ABSOLUTE.match(text))
    }
    if not paths or any(text.startswith("./") for _, text in lines):
        return lines
    folder = commonpath([dirname(path) for path in paths.values()]) + "/"
    places = [at for at, path in paths.items() if path.startswith(folder)]
    if (len(folder) - 2) * (len(places) - 1) < 2 * _MIN_SAVED_CHARS:
        return lines
    shortened = list(lines)
    for at in places:
        shortened[at] = (lines[at][0], "./" + lines[at][1][len(folder) :])
    shortened.insert(places[0], (lines[places[0]][0], f"[./ is {folder}]"))
    return shortened
