"""Working out what an undo would do, and doing it. An undo is a step too, so it can be undone."""

import contextlib
import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sidecar import paths
from sidecar.errors import SidecarError
from sidecar.workspace import diffs, rebuildable
from sidecar.workspace.checkpoints import Checkpoints, folders_of
from sidecar.workspace.diffs import Change
from sidecar.workspace.scan import DRAFT, git_folder, rows_under
from sidecar.workspace.store import ABSENT, State, Store, folder_of

CHANGED_SINCE = "it has been changed outside the agent's calls"
_UNDONE = "undone"  # a file in the store, whose time is that of the latest undo


class _Row(NamedTuple):
    seq: int
    step: int | None
    old: State
    new: State


@dataclass(slots=True)
class Plan:
    steps: list[int] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)  # from what is there now, to what will be
    left: dict[str, str] = field(default_factory=dict)  # the paths that stay as they are, and why
    rows: dict[str, list[_Row]] = field(default_factory=dict)  # the recorded changes that it takes back

    def leave(self, path: str, reason: str) -> None:
        self.changes.pop(path, None)
        self.rows.pop(path, None)
        self.left[git_folder(path) or path] = reason


def plan(points: Checkpoints, to: int | None, only: Collection[str] = (), *, force: bool = False) -> Plan:
    """For the agent's latest change that still stands, or for step `to` and all after it."""
    with points.session() as store:
        if to is not None:
            steps = [step for (step,) in store.db.execute("SELECT id FROM steps WHERE id >= ?", (to,))]
            if to not in steps:
                raise SidecarError(f"there is no checkpoint {to}: see `sidecar undo --list`")
            return _plan(store, steps, only, force, is_latest=False)
        for (step,) in store.db.execute("SELECT id FROM steps WHERE NOT is_undo ORDER BY id DESC").fetchall():
            if (found := _plan(store, [step], only, force, is_latest=True)).changes or found.left:
                return found
        return _plan_without_step(store, only, force)


def _plan_without_step(store: Store, only: Collection[str], force: bool) -> Plan:
    """The latest change to these paths that no call made. A program that the agent left running may have."""
    found, wanted = Plan(), set(only) - {""}
    query = (
        "SELECT path, seq, step, old_mode, old, new_mode, new FROM changes WHERE step IS NULL ORDER BY seq"
    )
    latest = {os.fsdecode(path): row for path, *row in store.db.execute(query)} if wanted else {}
    for path, (seq, step, *states) in latest.items():
        if wanted & {path, *folders_of(path)} and states[0]:
            if force:
                row = _Row(seq, step, State(*states[:2]), State(*states[2:]))
                _plan_path(store, found, path, [row], force)
            else:
                found.left[git_folder(path) or path] = CHANGED_SINCE
    _keep_what_is_in_the_way(store, found)
    return found


def _plan(store: Store, steps: list[int], only: Collection[str], force: bool, *, is_latest: bool) -> Plan:
    found = Plan(steps)
    wanted, around = set(only), {folder for path in only for folder in folders_of(path)}
    by_path: dict[str, list[_Row]] = defaultdict(list)
    query = "SELECT path, seq, step, old_mode, old, new_mode, new, undone_by FROM changes"
    query += " WHERE step BETWEEN ?1 AND ?2"
    if force and only and not is_latest:  # whoever changed them, as a program left running may have
        query += " OR (step IS NULL AND at > (SELECT at FROM steps WHERE id = ?1))"
    rows = store.db.execute(f"{query} ORDER BY seq DESC", (min(steps), max(steps)))
    for path, seq, step, *states, undone_by in rows:
        if not (is_latest and undone_by):
            by_path[os.fsdecode(path)].append(_Row(seq, step, State(*states[:2]), State(*states[2:])))
    for path, history in by_path.items():
        is_needed = path in around and history[-1].old.is_folder and not store.state(path).is_folder
        if is_needed or not only or wanted & {"", path, *folders_of(path)}:
            _plan_path(store, found, path, history, force)
    if not force:
        _keep_repositories_whole(store, found)
    _keep_what_is_in_the_way(store, found)
    store.db.commit()  # merged files
    return found


def _plan_path(store: Store, found: Plan, path: str, rows: list[_Row], force: bool) -> None:
    """Back through its changes. What somebody else did in between stays, unless the two collide."""
    target = now = store.state(path)
    taken = []
    for row in rows:
        if force or target in (row.new, row.old) or (target.is_folder and row.new.is_folder):
            target = row.old
        elif target == rows[-1].old:
            continue
        else:
            try:
                target = diffs.merged(store, row.new, target, row.old)
            except diffs.Collision as where:
                found.left[git_folder(path) or path] = f"{CHANGED_SINCE}{where}"
                break
        taken.append(row)
    if target.gap and (target != now or not target.is_folder):
        if not rebuildable.is_expendable(path):
            found.leave(path, f"no checkpoint holds it, as {target.gap}")
    elif now.gap and target != now and not force:
        found.leave(path, f"its present content would be lost, as {now.gap}")
    elif target != now:
        found.changes[path], found.rows[path] = Change(path, now, target), taken


def _keep_repositories_whole(store: Store, found: Plan) -> None:
    """Half a repository is worse than none. The project's own is only ever given back what it lost."""
    for folder in {git_folder(path) for path in found.changes}:
        if folder is None or not store.state(folder).is_folder:
            continue
        inside = [change for path, change in found.changes.items() if git_folder(path) == folder]
        goes = folder in found.changes and not found.changes[folder].new.is_folder
        if goes and all(path in found.changes for path, _ in rows_under(store, folder)):
            continue
        for change in inside:
            if change.old != ABSENT:
                found.leave(change.path, CHANGED_SINCE)


def _keep_what_is_in_the_way(store: Store, found: Plan) -> None:
    """A folder that still holds something stays, and nothing is written through a file or a link."""
    for path, change in sorted(found.changes.items(), reverse=True):
        if change.old.is_folder and not change.new.is_folder:
            query = "SELECT name FROM files WHERE folder = ? AND content != 'rebuildable'"
            inside = (
                f"{path}/{os.fsdecode(name)}" for (name,) in store.db.execute(query, (os.fsencode(path),))
            )
            if any(each not in found.changes or found.changes[each].new != ABSENT for each in inside):
                del found.changes[path], found.rows[path]
                if change.new != ABSENT:
                    found.left[path] = "a folder with other files is in its place"
    for path, change in sorted(found.changes.items()):
        for folder in folders_of(path) if change.new != ABSENT else ():
            state = found.changes[folder].new if folder in found.changes else store.state(folder)
            if state.is_folder:
                break
            if state != ABSENT:
                found.leave(path, f"{folder} is no longer a folder")


def apply(points: Checkpoints, found: Plan, label: str) -> int:
    """Returns the undo's own step. What could not be done moves to `found.left`."""
    with points.session() as store:
        for path, change in list(found.changes.items()):
            if store.state(path) != change.old:
                found.leave(path, CHANGED_SINCE)
        step = points.begin(label, named=found.changes, is_undo=True)
        try:
            _Writer(points.root, store, found).write()
        finally:
            for path, rows in found.rows.items():
                for row in rows:
                    again = "UPDATE changes SET undone_by = NULL WHERE undone_by = ? AND path = ?"
                    store.db.execute(again, (row.step, os.fsencode(path)))
                    store.db.execute("UPDATE changes SET undone_by = ? WHERE seq = ?", (step, row.seq))
            points.finish(step)
            (store.folder / _UNDONE).touch(mode=0o600)
            os.utime(store.folder / _UNDONE, (now := time.time(), now))  # the file system's own clock lags
    return step


def undone_at(points: Checkpoints) -> float:
    """When the project last had an undo. It does not block."""
    try:
        return (folder_of(points.root) / _UNDONE).stat().st_mtime
    except OSError:
        return 0.0


class _Writer:
    def __init__(self, root: Path, store: Store, found: Plan) -> None:
        self._root, self._store, self._plan = root, store, found
        self._modes: dict[Path, int] = {}  # of folders, to be set once all is in them
        self._open = {root.parent}

    def write(self) -> None:
        changes = sorted(self._plan.changes.values())
        done: set[str] = set()
        try:
            for change in reversed(changes):
                if change.old != ABSENT and (
                    change.new == ABSENT or change.old.is_folder != change.new.is_folder
                ):
                    with self._trying(change):
                        self._remove(change)
            for change in changes:
                if change.new != ABSENT and change.path in self._plan.changes:
                    with self._trying(change):
                        self._put(self._root / change.path, change.new)
                done.add(change.path)
        finally:
            for path in self._plan.rows.keys() - done:  # it was interrupted
                del self._plan.rows[path]
            for folder, mode in sorted(self._modes.items(), reverse=True):
                with contextlib.suppress(OSError):
                    folder.chmod(stat.S_IMODE(mode))

    @contextlib.contextmanager
    def _trying(self, change: Change) -> Iterator[None]:
        try:
            yield
        except (OSError, SidecarError) as error:
            self._plan.leave(change.path, getattr(error, "strerror", None) or str(error))

    def _make_writable(self, folder: Path) -> None:
        if folder not in self._open:
            self._make_writable(folder.parent)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
            if not stat.S_ISDIR(mode := folder.lstat().st_mode):
                raise SidecarError(f"{folder} is no longer a folder")
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                folder.chmod(mode | stat.S_IRWXU)
                self._modes.setdefault(folder, mode)
            self._open.add(folder)

    def _remove(self, change: Change) -> None:
        path = self._root / change.path
        self._make_writable(path.parent)
        if not change.old.is_folder:
            path.unlink()
            return
        self._make_writable(path)
        (path / DRAFT).unlink(missing_ok=True)
        if change.new == ABSENT and any(path.iterdir()):  # what checkpoints leave out
            del self._plan.changes[change.path]
            return
        path.rmdir()
        self._open.discard(path)
        self._modes.pop(path, None)

    def _put(self, path: Path, state: State) -> None:
        if state.is_folder:
            self._make_writable(path)
            self._modes[path] = state.mode
            return
        self._make_writable(path.parent)
        draft = path.with_name(DRAFT)
        draft.unlink(missing_ok=True)
        try:
            if stat.S_ISLNK(state.mode):
                draft.symlink_to(os.fsdecode(b"".join(self._store.read(state.content))))
            else:
                with paths.create(draft) as file:
                    file.writelines(self._store.read(state.content))
                    file.flush()
                    if os.geteuid() == 0:  # or the file would no longer be its owner's
                        owner = (path if os.path.lexists(path) else path.parent).lstat()
                        with contextlib.suppress(OSError):
                            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(state.mode))
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
