"""Search results with each path written once."""

import os.path
import re
from itertools import groupby

from sidecar.features.shrink.lines import Line, key_errors

_MATCH = re.compile(r"([^\s:]{1,300}):(?=\d+:)")
_CONTEXT = re.compile(r"([^\s:]{1,300}?\.[A-Za-z]\w{0,9})-(?=\d+-)")
_LISTED = re.compile(r"[\w./@~][^\s:]{0,300}/(?=[^\s:/]+/?$)")
_MIN_SAVED_CHARS = 24


def by_file(lines: list[Line]) -> list[Line]:
    """`path:12:text` lines go under their path, and listed paths under their folder.

    The first and last error lines stay whole.
    """
    whole = {lines[at][0] for at in key_errors(lines)}
    grouped: list[Line] = []
    for (heading, indent), group in groupby(lines, key=_Headings()):
        members = list(group)
        if len(heading) * (sum(row not in whole for row, _ in members) - 1) < _MIN_SAVED_CHARS:
            grouped += members
            continue
        grouped.append((members[0][0], heading))
        grouped += [
            (row, text if row in whole or text == "--" else indent + text[len(heading) :])
            for row, text in members
        ]
    return grouped


class _Headings:
    """The heading that each line belongs under, and the indent that shows it."""

    def __init__(self) -> None:
        self._last = ("", "")

    def __call__(self, line: Line) -> tuple[str, str]:
        text = line[1]
        if found := _MATCH.match(text) or _CONTEXT.match(text):
            self._last = (found[1] + ":", "")
        elif found := _LISTED.match(text):
            self._last = (found[0], " ")
        elif text != "--":  # grep's mark between two stretches of context
            self._last = ("", "")
        return self._last


def from_common_folder(lines: list[Line]) -> list[Line]:
    """Absolute paths become relative to the folder that they share."""
    whole = set(key_errors(lines))
    places = [at for at, (_, text) in enumerate(lines) if at not in whole and _is_absolute(text)]
    common = os.path.commonprefix([lines[at][1].partition(":")[0] for at in places])
    folder = common[: common.rfind("/") + 1]
    if (len(folder) - 2) * (len(places) - 1) < 4 * _MIN_SAVED_CHARS or any(
        text.startswith("./") for _, text in lines
    ):
        return lines
    shortened = list(lines)
    for at in places:
        shortened[at] = (lines[at][0], "./" + lines[at][1][len(folder) :])
    shortened.insert(places[0], (lines[places[0]][0], f"[./ is {folder}]"))
    return shortened


def _is_absolute(text: str) -> bool:
    return text.startswith("/") and text[1:2].isalpha()
