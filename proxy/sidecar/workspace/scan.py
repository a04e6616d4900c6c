"""Comparing the disk with the store's last sight of it, and keeping the content of what differs."""

import contextlib
import functools
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sidecar import paths
from sidecar.workspace import bounds, git, rebuildable
from sidecar.workspace.borrowed import OBJECT_FILE
from sidecar.workspace.git import GitError, Repository
from sidecar.workspace.store import ABSENT, GAP, LINKED, PIECE_BYTES, State, Store, blob_id, key
from sidecar.workspace.watch import Watch

MAX_ENTRIES = 400_000
MAX_IGNORED_ENTRIES = 5_000  # in one ignored folder
MAX_FILE_MB, MAX_IGNORED_FILE_MB, MAX_EXPENDABLE_FILE_MB = 200, 50, 1
DRAFT = ".sidecar-undo"  # a file on its way back

# A folder's content says how it is treated.
_IGNORED, _REBUILDABLE = "ignored", "rebuildable"
_TOO_MANY = f"{GAP}it has too many files"
_TOO_LARGE, _UNREADABLE = f"{GAP}it is too large", f"{GAP}it cannot be read"
_ROW_BYTES = 130
_LARGE_BYTES = 8 << 20
_LESSER_SHARE = 0.75  # of the allowance, for what is large or ignored: there must be room for the rest


class Row(NamedTuple):
    mode: int
    content: str = ""
    size: int = 0
    modified: int = 0
    stamp: int = 0  # changes whenever the file does; 0 if that cannot be relied on
    cost: int = 0

    @property
    def is_entered(self) -> bool:
        return stat.S_ISDIR(self.mode) and self.content in ("", _IGNORED)

    @property
    def state(self) -> State:
        if self.content == _REBUILDABLE:
            return ABSENT
        return State(self.mode, "" if self.content == _IGNORED else self.content)


class Found(NamedTuple):
    path: str
    old: State
    new: State
    changed_at: float  # 0 for a deletion


@dataclass(frozen=True, slots=True)
class _Folder:
    path: str
    repository: str | None = None  # the root of the work tree that it is in
    is_lesser: bool = False  # ignored, or part of a .git
    is_news: bool = True  # false where nothing is known of it, so that what it holds did not just appear

    def child(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name


def git_folder(path: str) -> str | None:
    """The .git that a path is, or is in."""
    place = f"/{path}/".find("/.git/")
    return path[: place + 4] if place >= 0 else None


class Scan:
    """One look, which the caller commits. `pause` is called often, and may raise to stop it."""

    def __init__(self, root: Path, store: Store, watch: Watch, limit: int, pause: Callable[[], None]) -> None:
        self._root, self._store, self._watch, self._limit, self._pause = root, store, watch, limit, pause
        self._prefix = f"{root}/"
        self._started = time.time()
        self.is_complete, self._entries, self._bytes = store.db.execute("SELECT * FROM totals").fetchone()
        self._found: list[Found] = []
        self._waiting: list[_Folder] = []
        self._unsorted: list[tuple[_Folder, Row | None, int]] = []  # new folders, which may be left out
        self._broken: set[str] = set()
        self._has_hard_links = self._doubts_git = False
        self._ours = {os.path.realpath(folder) for folder in (paths.state_path(), paths.config_dir())}

    def everything(self, *, is_first: bool = False) -> list[Found]:
        """Before a process's first look, git may have dropped what the store had borrowed."""
        self._doubts_git = is_first
        self._waiting.append(_Folder("", is_news=self.is_complete))
        self._walk()
        self.is_complete = True
        return self._results()

    def only(self, names: dict[str, set[str]]) -> list[Found]:
        for path in sorted(names):  # so that a folder which is gone is known to be
            if folder := self._known_folder(path):
                rows = ((name, self._row(folder.child(name))) for name in names[path])
                # A write through a memory map may leave the file's times as they were.
                self._compare(folder, {name: row and row._replace(stamp=0) for name, row in rows})
                self._walk()
        # A file that changed may have another name, for which no event comes.
        return self.everything() if self._has_hard_links else self._results()

    def save_totals(self) -> None:
        totals = self.is_complete, self._entries, self._bytes
        self._store.db.execute("UPDATE totals SET is_complete = ?, entries = ?, bytes = ?", totals)

    def _results(self) -> list[Found]:
        """Git changes its own folder all the time. Only damage is news, or a nested one's arrival."""
        self.save_totals()
        inside: dict[str | None, list[Found]] = defaultdict(list)
        for found in self._found:
            inside[git_folder(found.path)].append(found)
        results = inside.pop(None, [])
        for folder, changes in inside.items():
            if itself := next((found for found in changes if found.path == folder), None):
                if itself.old.is_folder == itself.new.is_folder:
                    results += [itself] * (not itself.old.is_folder)
                elif folder != ".git" or itself.old.is_folder:
                    results += changes
                    continue
            if _is_damage(changes):
                results += [found for found in changes if found.new == ABSENT]
        return results

    # Folders

    def _walk(self) -> None:
        """Level by level, so that git is asked once for each; and what matters less comes last."""
        while self._waiting or self._unsorted:
            self._sort_new_folders()
            level = [folder for folder in self._waiting if not folder.is_lesser]
            level = (
                level or [folder for folder in self._waiting if not git_folder(folder.path)] or self._waiting
            )
            taken = set(map(id, level))
            self._waiting = [folder for folder in self._waiting if id(folder) not in taken]
            for folder in level:
                self._list(folder)

    def _list(self, folder: _Folder) -> None:
        self._pause()
        self._watch.add(folder.path)
        try:
            names = os.listdir(self._prefix + folder.path)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            names = []
        except OSError:
            return  # what it held is presumably still there
        query = "SELECT name, mode, content, size, modified, stamp, cost FROM files WHERE folder = ?"
        rows = self._store.db.execute(query, (os.fsencode(folder.path),))
        known: dict[str, Row | None] = {os.fsdecode(row[0]): Row._make(row[1:]) for row in rows}
        is_full = self._entries + len(names) > MAX_ENTRIES
        if names and not known and (is_full or len(names) * _ROW_BYTES > self._room(folder.is_lesser)):
            if folder.path and (row := self._row(folder.path)):
                self._put(folder.path, row, row._replace(content=_TOO_MANY))
                return
            if is_full:
                raise OSError(0, "it has too many files")
        if ".git" in names and not git_folder(folder.path):
            folder = replace(folder, repository=folder.path)
            if self._doubts_git or not ((row := known.get(".git")) and row.is_entered):
                self._borrow(folder.path)
        self._compare(folder, dict.fromkeys(names) | known)

    def _borrow(self, repository: str) -> None:
        with contextlib.suppress(GitError):
            for _ in self._store.borrowed.link_all(
                Repository(self._root / repository).folders()[1] / "objects"
            ):
                self._pause()

    def _known_folder(self, path: str) -> _Folder | None:
        row = self._row(path) if path else Row(stat.S_IFDIR)
        if row is None or not row.is_entered:
            return None
        around = [path, *(path[:end] for end in range(len(path), 0, -1) if path[end : end + 1] == "/"), ""]
        repository = next((each for each in around if os.path.lexists(f"{self._prefix}{each}/.git")), None)
        return _Folder(path, repository, row.content == _IGNORED)

    def _meet_folder(self, parent: _Folder, name: str, old: Row | None, mode: int) -> None:
        path = parent.child(name)
        was_folder = old is not None and stat.S_ISDIR(old.mode)
        folder = _Folder(path, parent.repository, parent.is_lesser or name == ".git", parent.is_news)
        if old and old.is_entered:
            self._enter(replace(folder, is_lesser=old.content == _IGNORED), old, mode)
        elif git_folder(path):
            self._enter(replace(folder, is_news=folder.is_news and not was_folder), old, mode)
        elif self._prefix + path not in self._ours:
            self._unsorted.append((replace(folder, is_news=folder.is_news and not was_folder), old, mode))

    def _enter(self, folder: _Folder, old: Row | None, mode: int) -> None:
        self._record(folder, folder.path, old, Row(mode, _IGNORED if folder.is_lesser else ""))
        self._waiting.append(folder)

    def _sort_new_folders(self) -> None:
        by_repository = defaultdict(list)
        for each in self._unsorted:
            by_repository[each[0].repository].append(each)
        self._unsorted = []
        for top, folders in by_repository.items():
            self._pause()
            names = [folder.path[len(top) + 1 if top else 0 :] for folder, _, _ in folders]
            ignored = self._ignored(top, names)
            repository = None if top is None or top in self._broken else Repository(self._root / top)
            left_out = rebuildable.among(names, self._root / (top or ""), repository, ignored)
            for name, (folder, old, mode) in zip(names, folders, strict=True):
                if name in left_out:
                    self._record(folder, folder.path, old, Row(mode, _REBUILDABLE))
                elif name in ignored and not folder.is_lesser and self._is_crowded(folder.path):
                    self._record(folder, folder.path, old, Row(mode, _TOO_MANY))
                else:
                    self._enter(replace(folder, is_lesser=folder.is_lesser or name in ignored), old, mode)

    def _ignored(self, top: str | None, names: list[str]) -> set[str]:
        if top is not None and top not in self._broken:
            try:
                return Repository(self._root / top).ignored(names)
            except GitError:
                self._broken.add(top)
        return set()

    def _is_crowded(self, path: str) -> bool:
        count = 0
        for folder, folders, files in os.walk(self._prefix + path):
            left_out = rebuildable.among(folders, Path(folder), None, ()) | {".git"}
            folders[:] = [name for name in folders if name not in left_out]
            if (count := count + len(folders) + len(files)) > MAX_IGNORED_ENTRIES:
                return True
        return False

    # Entries

    def _compare(self, folder: _Folder, known: dict[str, Row | None]) -> None:
        prefix = self._prefix + folder.child("")
        for name, old in known.items():
            try:
                status = os.lstat(prefix + name)
            except (FileNotFoundError, NotADirectoryError):
                self._record(folder, folder.child(name), old, None)
                continue
            except OSError:
                continue
            if old and old.stamp == _stamp(status) and not (self._doubts_git and self._is_unbacked(old)):
                continue
            self._pause()
            if stat.S_ISDIR(status.st_mode):
                self._meet_folder(folder, name, old, status.st_mode)
            else:
                new = self._file(folder, folder.child(name), old, status) if name != DRAFT else None
                self._record(folder, folder.child(name), old, new, status.st_ctime)

    def _is_unbacked(self, row: Row) -> bool:
        return row.content.startswith(LINKED) or not (row.cost or self._store.borrowed.holds(row.content))

    def _record(self, folder: _Folder, path: str, old: Row | None, new: Row | None, when: float = 0) -> None:
        if old == new:
            return
        if old and old.is_entered and not (new and new.is_entered):
            for inner, row in list(rows_under(self._store, path)):
                self._put(inner, row, None)
                self._note(folder, inner, row, None, 0)
        self._put(path, old, new)
        self._note(folder, path, old, new, when)

    def _note(self, folder: _Folder, path: str, old: Row | None, new: Row | None, when: float) -> None:
        if not folder.is_news:
            return
        before, after = old.state if old else ABSENT, new.state if new else ABSENT
        if old and new and (before.gap or after.gap):
            differs = (old.mode, old.size, old.modified) != (new.mode, new.size, new.modified)
        else:
            differs = before != after
        if differs:
            self._found.append(Found(path, before, after, when))

    def _row(self, path: str) -> Row | None:
        query = "SELECT mode, content, size, modified, stamp, cost FROM files WHERE folder = ? AND name = ?"
        row = self._store.db.execute(query, key(path)).fetchone()
        return Row._make(row) if row else None

    def _put(self, path: str, old: Row | None, new: Row | None) -> None:
        if new:
            self._store.db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*key(path), *new))
        else:
            self._store.db.execute("DELETE FROM files WHERE folder = ? AND name = ?", key(path))
        for row, sign in ((old, -1), (new, 1)):
            if row:
                self._entries += sign * (not row.content.startswith(LINKED))
                self._bytes += sign * (row.cost + _ROW_BYTES)

    # Content

    @functools.cached_property
    def _allowance(self) -> int:
        return bounds.allowance(self._store, self._limit, self._bytes)

    def _room(self, is_lesser: bool) -> int:
        return int(self._allowance * (_LESSER_SHARE if is_lesser else 1) - self._bytes)

    def _file(self, folder: _Folder, path: str, old: Row | None, status: os.stat_result) -> Row | None:
        """None for a pipe, a socket or a device."""
        mode, size = status.st_mode, status.st_size
        room = self._room(folder.is_lesser or size > _LARGE_BYTES) + (old.cost if old else 0)
        try:
            if stat.S_ISLNK(mode):
                target = os.readlink(os.fsencode(self._prefix + path))  # noqa: PTH115  (verbatim)
                content, cost = self._keep(len(target), lambda: [target], len(target))
            elif not stat.S_ISREG(mode):
                return None
            elif linked := folder.is_lesser and self._link(path):
                return Row(mode, linked, size, 0, _stamp(status))
            elif self._is_too_large(folder, path, size):
                content, cost = _TOO_LARGE, 0
            elif size > room and (folder.is_lesser or folder.repository is None):
                content, cost = bounds.NO_ROOM, 0
            else:
                self._has_hard_links |= status.st_nlink > 1
                content, cost = self._read(path, size, room)
        except FileNotFoundError:
            return None
        except OSError:
            if old and (old.size, old.modified) == (size, status.st_mtime_ns):
                return old._replace(mode=mode, stamp=0)
            content, cost = _UNREADABLE, 0
        # Within one tick of the file system's clock, the file could change again and keep its times.
        tick = 2 if status.st_ctime_ns % 10**9 == 0 else 0.02
        is_settled = status.st_ctime < self._started - tick and not content.startswith(GAP)
        return Row(mode, content, size, status.st_mtime_ns, _stamp(status) if is_settled else 0, cost)

    def _link(self, path: str) -> str | None:
        name = path.rpartition("/objects/")[2]
        if git_folder(path) and OBJECT_FILE.fullmatch(name):
            with contextlib.suppress(GitError):
                git.program()
                return LINKED + name if self._store.borrowed.link(self._prefix + path, name) else None
        return None

    def _is_too_large(self, folder: _Folder, path: str, size: int) -> bool:
        if size > MAX_FILE_MB << 20:
            return True
        is_minor = size > MAX_EXPENDABLE_FILE_MB << 20 and rebuildable.is_expendable(path)
        if not (is_minor or size > MAX_IGNORED_FILE_MB << 20):
            return False
        top = folder.repository
        return folder.is_lesser or bool(self._ignored(top, [path[len(top) + 1 if top else 0 :]]))

    def _read(self, path: str, size: int, room: int) -> tuple[str, int]:
        descriptor = os.open(self._prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

        def pieces() -> Iterator[bytes]:
            for start in range(0, size, PIECE_BYTES):
                if len(piece := os.pread(descriptor, PIECE_BYTES, start)) < min(size - start, PIECE_BYTES):
                    raise OSError(0, "it shrank")
                yield piece[: size - start]

        try:
            if size > PIECE_BYTES:
                return self._keep(size, pieces, room)
            data = os.read(descriptor, size)
            return self._keep(len(data), lambda: [data], room)
        finally:
            os.close(descriptor)

    def _keep(self, size: int, pieces: Callable[[], Iterable[bytes]], room: int) -> tuple[str, int]:
        """Its content, and what that costs."""
        blob = blob_id(size, pieces())
        if self._store.borrowed.holds(blob):
            return blob, 0
        if size > room:
            return bounds.NO_ROOM, 0
        if size <= PIECE_BYTES:
            self._store.put(blob, b"".join(pieces()))
        elif not self._store.owns(blob):
            blob = self._store.put_pieces(size, pieces())
        return blob, size


def rows_under(store: Store, path: str, *, only_gaps: bool = False) -> Iterator[tuple[str, Row]]:
    start = os.fsencode(path)
    query = "SELECT * FROM files WHERE " + (
        "(folder = ?1 OR (folder >= ?2 AND folder < ?3))" if path else "1"
    )
    query += f" AND content LIKE '{GAP}%'" * only_gaps
    for folder, name, *row in store.db.execute(query, (start, start + b"/", start + b"0") if path else ()):
        yield os.fsdecode(folder + b"/" + name if folder else name), Row._make(row)


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_ino, status.st_size, status.st_mode))


def _is_damage(changes: list[Found]) -> bool:
    """`git gc` deletes objects too, but packs them first."""
    gone = [found for found in changes if found.new == ABSENT]
    if any(found.path.endswith((".git/HEAD", ".git/config")) for found in gone):
        return True
    has_packed = any(found.old == ABSENT and found.path.endswith(".pack") for found in changes)
    return not has_packed and any(found.old.content.startswith(LINKED) for found in gone)
