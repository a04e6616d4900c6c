"""Showing changes: as a list of paths, or as a unified diff."""

import difflib
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sidecar.display import counted
from sidecar.errors import SidecarError
from sidecar.workspace.scan import git_folder
from sidecar.workspace.store import ABSENT, State, Store, blob_id

EMPTY = blob_id(0, [])
MAX_TEXT_BYTES = 1 << 20
_MAX_COMPARED_LINES = 4000  # difflib's time is quadratic
_CONTEXT = 3


class Change(NamedTuple):
    path: str
    old: State
    new: State

    @property
    def is_of_file(self) -> bool:
        return any(state != ABSENT and not state.is_folder for state in (self.old, self.new))


def is_regular(state: State) -> bool:
    return stat.S_ISREG(state.mode)


def listed(changes: list[Change]) -> list[str]:
    """A .git counts as one path, and a folder only if nothing in it is listed."""
    parents = {change.path.rpartition("/")[0] for change in changes}
    kept = (change.path for change in changes if change.is_of_file or change.path not in parents)
    return sorted({git_folder(path) or path for path in kept})


def of_files(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.is_of_file and not git_folder(change.path)]


def named(paths: list[str], limit: int = 3) -> str:
    return ", ".join(paths[:limit]) + (f" and {len(paths) - limit:,} more" if len(paths) > limit else "")


def unified(store: Store, changes: Iterable[Change], max_chars: int) -> str:
    shown = of_files(changes)
    parts: list[str] = []
    room = max_chars
    for place, change in enumerate(shown):
        text = "".join(_of_file(store, change))
        # One large file must not crowd out the rest.
        share = max(room // min(len(shown) - place, 4), 200)
        parts.append(text if len(text) <= share else text[: text.rfind("\n", 0, share) + 1] + "[…]\n")
        if (room := room - len(parts[-1])) < 200 and (left := len(shown) - place - 1):
            parts.append(f"[{counted(left, 'more file')}]\n")
            break
    return "".join(parts)


def loses_most(store: Store, change: Change) -> bool:
    """Whether less than half of the old file is left: of its words if it is text, or else of its size."""
    if change.old.gap or change.new.gap or not is_regular(change.new):
        return not (change.old.gap and change.new.gap)
    old, new = _text(store, change.old), _text(store, change.new)
    if old is not None and new is not None:
        words = Counter(old.split())
        return 2 * (words & Counter(new.split())).total() < words.total()
    try:
        old_size, new_size = (sum(map(len, store.read(state.content))) for state in change[1:])
    except SidecarError:
        return False
    return 2 * new_size < old_size


def _of_file(store: Store, change: Change) -> Iterator[str]:
    path, old, new = change
    yield f"--- {f'a/{path}' if old.mode else '/dev/null'}\n+++ {f'b/{path}' if new.mode else '/dev/null'}\n"
    if old.mode and new.mode and old.mode != new.mode:
        yield f"mode {stat.filemode(old.mode)} becomes {stat.filemode(new.mode)}\n"
    if old.content == new.content and not old.gap:
        return
    before, after = _text(store, old), _text(store, new)
    if before is None or after is None:
        yield "binary or large content differs\n"
    else:
        yield from _hunks(_lines(before), _lines(after))


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + [f"{last}\n\\ No newline at end of file\n"] * bool(last)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    start, end = _alike(old, new), _alike(old[::-1], new[::-1])
    end = min(end, len(old) - start, len(new) - start)
    start, end = max(start - _CONTEXT, 0), max(end - _CONTEXT, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > _MAX_COMPARED_LINES:
        groups: Iterable[list[Any]] = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for group in groups:
        ranges = [(group[0][at], group[-1][at + 1] - group[0][at]) for at in (1, 3)]
        yield "@@ -{} +{} @@\n".format(*(f"{start + first + bool(count)},{count}" for first, count in ranges))
        for tag, old_from, old_to, new_from, new_to in group:
            yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_from:old_to])
            yield from (f"+{line}" for line in new[new_from:new_to] if tag != "equal")


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(old), len(new)))


def _text(store: Store, state: State) -> str | None:
    if state.gap:
        return None
    data = b""
    try:
        for piece in store.read(state.content) if state.content else ():
            if len(data := data + piece) > MAX_TEXT_BYTES or b"\0" in piece:
                return None
    except SidecarError:
        return None
    return data.decode(errors="replace")
