"""Keeping all the stores together within `undo_mb` and `archive_days`. The oldest goes first.

The files of a project as they are now may take half of the space, so that the latest step always fits.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sidecar.workspace.borrowed import Borrowed
from sidecar.workspace.git import GitError
from sidecar.workspace.store import DATABASE, GAP, LINKED, Store, all_stores, try_lock

NO_ROOM = f"{GAP}there is no room for it within undo_mb"
THOROUGH_SECONDS = 3600

_DISK_RESERVE = 100 << 20
_MAX_COPIES, _MAX_COPIED_BYTES = 2000, 50 << 20  # the run's exit waits for them
_OF_STEPS = "SELECT old AS id FROM changes WHERE step UNION SELECT new FROM changes WHERE step"
_NEEDED = "SELECT content AS id FROM files UNION SELECT old FROM changes UNION SELECT new FROM changes"


class _Other(NamedTuple):
    used: float
    size: int
    folder: Path


def allowance(store: Store, limit: int, taken: int) -> int:
    """What the project's present files may take, of which they have `taken`."""
    busy = 0
    for other in _others(store):
        with _if_idle(other.folder) as is_idle:
            busy += 0 if is_idle else other.size
    # A large file is written twice: to the log of the database, and then to its place.
    return min((limit - busy) // 2, taken + (shutil.disk_usage(store.folder).free - _DISK_RESERVE) // 2)


def tidy(store: Store, limit: int, days: int) -> None:
    """Quick while all fits, but for once an hour."""
    marker, now = store.folder / "tidied", time.time()
    others = _others(store)
    is_due = not marker.exists() or not 0 <= now - marker.stat().st_mtime < THOROUGH_SECONDS
    if not is_due and _on_disk(store.folder) + sum(other.size for other in others) <= limit:
        return
    marker.touch(mode=0o600)
    _drop(store, before=now - days * 86400)
    if is_due:
        others = [other._replace(size=other.size + _orphans_size(other.folder)) for other in others]
    pinned = _return_orphans(store, limit)
    others = [other for other in others if other.used > now - days * 86400 or not _remove(other.folder)]
    elsewhere = sum(other.size for other in others)
    while _size(store) + pinned + elsewhere > limit * 0.9:
        steps = store.db.execute("SELECT at FROM steps WHERE ended ORDER BY id").fetchall()
        if others and (len(steps) < 2 or others[0].used < steps[0][0]):
            oldest = others.pop(0)
            elsewhere -= oldest.size * _remove(oldest.folder)
        elif len(steps) >= 2:
            _drop(store, before=steps[max(1, len(steps) // 4)][0], first=True)
            pinned = pinned and _return_orphans(store, limit)
        else:
            store.db.execute("DELETE FROM changes WHERE step IS NULL")
            _drop(store, before=0)
            break
    store.db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")


def give_back(store: Store, limit: int) -> None:
    """Unlink git's files, after copying what steps need of them: unless that is much, or one is open."""
    if store.value("SELECT 1 FROM steps WHERE ended IS NULL"):
        return
    if not store.value(f"SELECT 1 FROM ({_OF_STEPS}) WHERE id LIKE '{LINKED}%'"):
        needed = _not_owned(store, _OF_STEPS)
        if len(needed) <= _MAX_COPIES and _copy(store, needed, min(limit, _size(store) + _MAX_COPIED_BYTES)):
            store.borrowed.give_back()


def _drop(store: Store, before: float, *, first: bool = False) -> None:
    """The steps before a time, or at least the first; and all that only they needed."""
    oldest = store.value("SELECT min(id) FROM steps WHERE ended") if first else None
    store.db.execute("DELETE FROM steps WHERE ended AND (at < ? OR id = ?)", (before, oldest))
    store.db.execute("DELETE FROM changes WHERE step NOT NULL AND step NOT IN (SELECT id FROM steps)")
    store.db.execute("DELETE FROM changes WHERE step IS NULL AND at < ?", (before,))
    store.db.execute(f"DELETE FROM pieces WHERE blob NOT IN ({_NEEDED})")
    store.db.execute(f"DELETE FROM blobs WHERE id NOT IN ({_NEEDED} UNION SELECT piece FROM pieces)")
    store.db.commit()


def _return_orphans(store: Store, limit: int) -> int:
    """Let go of the object files that git has dropped, after copying from them what is still needed.

    Returns the size of those that stay: a repository that a call deleted, or more than there is room to copy.
    """
    if not (orphans := store.borrowed.orphans()):
        return 0
    pinned = sum(orphans.values())
    for (name,) in store.db.execute(f"SELECT id FROM ({_NEEDED}) WHERE id LIKE '{LINKED}%'"):
        orphans.pop(name[1:], None)
    needed = _not_owned(store, _NEEDED) if orphans else []
    if not _copy(store, [blob for blob in needed if not store.borrowed.holds(blob, without=orphans)], limit):
        return pinned
    store.borrowed.rest()
    for name in orphans:
        Path(store.borrowed.path(name)).unlink()
    return pinned - sum(orphans.values())


def _not_owned(store: Store, contents: str) -> list[str]:
    query = f"SELECT id FROM ({contents}) WHERE length(id) = 40 AND id NOT GLOB '*[^0-9a-f]*'"
    return [blob for (blob,) in store.db.execute(f"{query} AND id NOT IN (SELECT id FROM blobs)")]


def _copy(store: Store, blobs: list[str], limit: int) -> bool:
    """From git, all or none."""
    for blob in blobs:
        with contextlib.suppress(GitError):  # it is lost already
            size = sum(map(len, store.read(blob)))
            if _size(store) + size > limit:
                store.db.rollback()
                return False
            store.put_pieces(size, store.read(blob))
    store.db.commit()
    return True


def _size(store: Store) -> int:
    pages: int = store.value("PRAGMA page_count") - store.value("PRAGMA freelist_count")
    return pages * int(store.value("PRAGMA page_size"))


def _on_disk(folder: Path) -> int:
    total = 0
    for name in (DATABASE, f"{DATABASE}-wal"):
        with contextlib.suppress(FileNotFoundError):
            total += (folder / name).stat().st_size
    return total


def _orphans_size(folder: Path) -> int:
    return sum(Borrowed(folder / "git").orphans().values())


def _others(store: Store) -> list[_Other]:
    found = []
    for folder in all_stores().iterdir():
        with contextlib.suppress(OSError):
            if folder != store.folder:
                found.append(_Other(folder.stat().st_mtime, _on_disk(folder), folder))
    return sorted(found)


@contextlib.contextmanager
def _if_idle(folder: Path) -> Iterator[bool]:
    """Keeps it so meanwhile."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        yield True
        return
    try:
        yield try_lock(descriptor)
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> bool:
    with _if_idle(folder) as is_idle:
        if is_idle:
            for name in (f"{DATABASE}-wal", DATABASE):  # first, as it must not outlive what it points at
                with contextlib.suppress(OSError):
                    (folder / name).unlink()
            shutil.rmtree(folder, ignore_errors=True)
        return is_idle
