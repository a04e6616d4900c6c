"""Whose work a file is, whether git has it, and so which changes destroyed something."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from sidecar.workspace import diffs, rebuildable
from sidecar.workspace.diffs import Change
from sidecar.workspace.git import GitError, Repository
from sidecar.workspace.scan import git_folder
from sidecar.workspace.store import ABSENT, State, Store, blob_id

_CLOCK_LAG = 0.02  # of a file's times
_MAX_CONVERTED = 500  # files that are read to see whether git has them with other line ends


def destroyed(
    root: Path,
    session: Callable[[], contextlib.AbstractContextManager[Store]],
    step: int,
    changes: list[Change],
    conversations: Collection[str],
) -> list[Change]:
    """Those of a step's changes that did away with work which git lacks and the conversations did not make.

    Git is asked outside a session, so that the next call need not wait for it.
    """
    arrived = {change.new.content for change in changes}
    repositories = [
        change for change in changes if change.path.endswith(".git/HEAD") and change.new == ABSENT
    ]
    suspects = [
        change
        for change in changes
        if (change.old.gap or (diffs.is_regular(change.old) and change.old.content not in arrived))
        and not (git_folder(change.path) or rebuildable.is_expendable(change.path))
    ]
    with session() as store:
        at, named = store.db.execute("SELECT at, named FROM steps WHERE id = ?", (step,)).fetchone() or (
            0,
            "",
        )
        first = store.value("SELECT min(seq) FROM changes WHERE step = ?", step)
        repositories = [
            change for change in repositories if origin(store, change.path, conversations, first) != ABSENT
        ]
        origins = {
            path: origin(store, path, conversations, first) or old
            for path, old, _ in suspects
            if not _is_packed(store, old)
        }
        origins = {path: state for path, state in origins.items() if not _is_packed(store, state)}
    others_work = not_in_git(root, origins, reachably=True)
    with session() as store:
        converted = {
            path: with_line_feeds(store, origins[path]) for path in sorted(others_work)[:_MAX_CONVERTED]
        }
    converted = {path: state for path, state in converted.items() if state != origins[path]}
    others_work -= converted.keys() - not_in_git(root, converted, reachably=True)
    unsaved = not_in_git(
        root, {path: old for path, old, _ in suspects if path in others_work}, reachably=True
    )
    suspects = [change for change in suspects if change.path in unsaved]
    edited = not_in_git(root, {path: new for path, _, new in suspects})
    with session() as store:
        return repositories + [
            change
            for change in suspects
            if not (change.path in edited or store.borrowed.has_gained(change.new.content, at - _CLOCK_LAG))
            or (named == "null" and diffs.loses_most(store, change))  # an edit tool is meant to replace text
        ]


def with_line_feeds(store: Store, state: State) -> State:
    """As git holds a file that it checks out with CRLF."""
    text = diffs.text_of(store, state) if diffs.is_regular(state) else None
    if not text or "\r\n" not in text:
        return state
    data = text.replace("\r\n", "\n").encode(errors="surrogateescape")
    return State(state.mode, blob_id(len(data), [data]))


def _is_packed(store: Store, state: State) -> bool:
    """Most of what git has is known so, without starting it."""
    return diffs.is_regular(state) and not state.gap and store.borrowed.is_packed(state.content)


def not_in_git(root: Path, states: dict[str, State], *, reachably: bool = False) -> set[str]:
    """The paths whose states hold something that their repository does not."""
    by_repository, by_folder = defaultdict(list), {}
    for path, state in states.items():
        if state != ABSENT and state.content != diffs.EMPTY:
            if (folder := path.rpartition("/")[0]) not in by_folder:
                by_folder[folder] = Repository.around(root / folder)
            by_repository[None if state.gap or state.is_folder else by_folder[folder]].append(path)
    missing = set()
    for repository, inside in by_repository.items():
        held: set[str] = set()
        with contextlib.suppress(GitError):
            if (
                repository
                and (held := repository.holds(states[path].content for path in inside))
                and reachably
            ):
                held = repository.reaches(held)
        missing |= {path for path in inside if states[path].content not in held}
    return missing


def is_kept(root: Path, path: str, state: State, *, by_index: bool) -> bool:
    """Whether a commit has it, or the index if that counts. Git also holds what a popped stash once had."""
    if state == ABSENT or state.content == diffs.EMPTY:
        return True
    if not_in_git(root, {path: state}) or not (repository := Repository.around((root / path).parent)):
        return False
    name = (root / path).relative_to(repository.root)
    with contextlib.suppress(GitError):
        at_hand = repository.holds([f"HEAD:{name}", *[f":0:{name}"] * by_index])
        return state.content in at_hand or bool(repository.reaches({state.content}, by_index=by_index))
    return False


def origin(store: Store, path: str, conversations: Collection[str], before: int | None) -> State | None:
    """What a file was before the conversations' latest run of changes to it; None if another's came last."""
    query = """SELECT seq, step, conversation, old_mode, old, new FROM changes LEFT JOIN steps ON step = id
        WHERE path = ?1 AND (?2 IS NULL OR seq < ?2) ORDER BY seq DESC"""
    rows = store.db.execute(query, (os.fsencode(path), before)).fetchall()
    own = list(itertools.takewhile(lambda row: row[2] in conversations, rows))
    if not own:
        return None
    seq, step, _, old_mode, old, new = own[-1]
    query = "SELECT seq, path, old_mode FROM changes WHERE step = ? AND old = ? AND seq != ? LIMIT 1"
    if not old_mode and (source := store.db.execute(query, (step, new, seq)).fetchone()):  # it was moved here
        first = store.value("SELECT min(seq) FROM changes WHERE step = ?", step)
        return origin(store, os.fsdecode(source[1]), conversations, first) or State(source[2], new)
    return State(old_mode, old)
