"""Comparing a file's versions: lists of paths, unified diffs, and merges."""

import difflib
import itertools
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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


class _Edit(NamedTuple):
    """These lines take the place of the old ones from `start` to before `end`."""

    start: int
    end: int
    lines: tuple[str, ...]


class Collision(Exception):
    """Two changes to a file cannot both stand. Its text says where, if that is known."""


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
    return "".join(parts).encode(errors="surrogateescape").decode(errors="replace")


def loses_most(store: Store, change: Change) -> bool:
    """Whether less than half of the old file is left: of its words if it is text, or else of its size."""
    if change.old.gap or change.new.gap or not is_regular(change.new):
        return not (change.old.gap and change.new.gap)
    old, new = text_of(store, change.old), text_of(store, change.new)
    if old is not None and new is not None:
        words = Counter(old.split())
        return 2 * (words & Counter(new.split())).total() < words.total()
    try:
        old_size, new_size = (sum(map(len, store.read(state.content))) for state in change[1:])
    except SidecarError:
        return False
    return 2 * new_size < old_size


def merged(store: Store, base: State, ours: State, theirs: State) -> State:
    """A text file with both sets of changes from `base`, which is kept in the store. Raises Collision."""
    texts = [text_of(store, state) if is_regular(state) else None for state in (base, ours, theirs)]
    if None in texts:
        raise Collision
    lines, *versions = (_lines(text or "") for text in texts)
    own, other = (_edits(lines, version) for version in versions)
    edits = sorted({*own, *other})
    for edit, following in itertools.pairwise(edits):
        if following.start <= edit.end:
            shift = sum(len(each.lines) - (each.end - each.start) for each in own if each.end < edit.start)
            raise Collision(f", and the two collide at line {edit.start + shift + 1}")
    for edit in reversed(edits):
        lines[edit.start : edit.end] = edit.lines
    data = "".join(lines).encode(errors="surrogateescape")
    store.put(blob := blob_id(len(data), [data]), data)
    return State(theirs.mode if ours.mode == base.mode else ours.mode, blob)


def _of_file(store: Store, change: Change) -> Iterator[str]:
    path, old, new = change
    yield f"--- {f'a/{path}' if old.mode else '/dev/null'}\n+++ {f'b/{path}' if new.mode else '/dev/null'}\n"
    if old.mode and new.mode and old.mode != new.mode:
        yield f"mode {stat.filemode(old.mode)} becomes {stat.filemode(new.mode)}\n"
    if old.content == new.content and not old.gap:
        return
    before, after = text_of(store, old), text_of(store, new)
    if before is None or after is None:
        yield "binary or large content differs\n"
    else:
        yield from _hunks(_lines(before), _lines(after))


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    groups: list[list[_Edit]] = []
    for edit in _edits(old, new):
        if not groups or edit.start - groups[-1][-1].end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    shift = 0
    for group in groups:
        start = place = max(group[0].start - _CONTEXT, 0)
        end, rows = min(group[-1].end + _CONTEXT, len(old)), []
        for edit in group:
            marked = ((" ", old[place : edit.start]), ("-", old[edit.start : edit.end]), ("+", edit.lines))
            rows += [mark + line for mark, lines in marked for line in lines]
            place = edit.end
        grown = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        ranges = (start, end - start), (start + shift, end - start + grown)
        yield "@@ -{} +{} @@\n".format(*(f"{first + bool(count)},{count}" for first, count in ranges))
        for row in [*rows, *(f" {line}" for line in old[place:end])]:
            yield row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n"
        shift += grown


def _edits(old: list[str], new: list[str]) -> list[_Edit]:
    start = _alike(old, new)
    end = min(_alike(old[::-1], new[::-1]), len(old) - start, len(new) - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > _MAX_COMPARED_LINES:
        return [_Edit(start, start + len(old), tuple(new))]
    return [
        _Edit(start + old_from, start + old_to, tuple(new[new_from:new_to]))
        for tag, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(old), len(new)))


def text_of(store: Store, state: State) -> str | None:
    if state.gap:
        return None
    data = b""
    try:
        for piece in store.read(state.content) if state.content else ():
            if len(data := data + piece) > MAX_TEXT_BYTES or b"\0" in piece:
                return None
    except SidecarError:
        return None
    return data.decode(errors="surrogateescape")
