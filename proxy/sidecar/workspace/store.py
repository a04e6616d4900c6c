"""One project's checkpoints on disk: a folder with a SQLite database, its key and git's borrowed objects.

`files` is the project as last seen. `changes` is every difference found since, in order, so that going back
through it gives any earlier state. Content is named by its git blob id, and is compressed and encrypted.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import sqlite3
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sidecar import paths
from sidecar.errors import StateError
from sidecar.workspace.borrowed import Borrowed, blob_hash

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PIECE_BYTES = 256 << 10
# Content that is not a blob's id starts with one of these.
GAP = "!"  # not kept; the reason follows
LINKED = "="  # one of git's object files; its name among the borrowed ones follows

DATABASE = "checkpoints-1.db"
_NONCE_BYTES = 12
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN;
CREATE TABLE totals (is_complete, entries, bytes);
INSERT INTO totals VALUES (0, 0, 0);
CREATE TABLE files (folder, name, mode, content, size, modified, stamp, cost, PRIMARY KEY (folder, name))
    WITHOUT ROWID;
CREATE TABLE steps (id INTEGER PRIMARY KEY, at, ended, is_undo, conversation, call_ids, call, named);
CREATE TABLE changes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, at, step, path, old_mode, old, new_mode, new, undone_by
);
CREATE INDEX changes_of_step ON changes (step, old);
CREATE INDEX changes_of_path ON changes (path);
CREATE TABLE blobs (id TEXT PRIMARY KEY, data);
CREATE TABLE pieces (blob, place, piece, PRIMARY KEY (blob, place)) WITHOUT ROWID;
PRAGMA user_version = 1; COMMIT;
"""


class Unavailable(StateError):
    """The checkpoints cannot answer, or cannot be taken."""


class State(NamedTuple):
    """What is at a path. A link's content is its target, and a folder has none."""

    mode: int = 0
    content: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def gap(self) -> str:
        """Why its content is not kept, if it is not."""
        return self.content[1:] if self.content.startswith(GAP) else ""


ABSENT = State()


def all_stores() -> Path:
    return paths.state_path() / "undo"


def folder_of(project: Path) -> Path:
    return all_stores() / hashlib.sha256(os.fsencode(project)).hexdigest()[:16]


def blob_id(size: int, pieces: Iterable[bytes]) -> str:
    digest = blob_hash(size)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


class Store:
    """Use it only within `locked`, and from one thread at a time."""

    def __init__(self, project: Path) -> None:
        self.folder = folder_of(project)
        paths.state_dir()
        with contextlib.ExitStack() as opened:
            self._in_use = _mark_in_use(self.folder)
            opened.callback(os.close, self._in_use)
            self._lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, self._lock)
            with contextlib.suppress(FileExistsError):
                paths.create(self.folder / DATABASE).close()
            self.db = sqlite3.connect(self.folder / DATABASE, check_same_thread=False)
            opened.callback(self.db.close)
            self.close = opened.pop_all().close
        self.borrowed = Borrowed(self.folder / "git")
        self._project = project
        self._is_set_up = False

    @property
    def is_removed(self) -> bool:
        return os.fstat(self._lock).st_nlink == 0

    def keep_others_out(self) -> bool:
        """False if another process has it open. Either way it must be closed next."""
        return try_lock(self._in_use)

    @contextlib.contextmanager
    def locked(self, may_wait: Callable[[], None]) -> Iterator[None]:
        """Against other processes; `may_wait` raises to give up. What is not committed is then dropped."""
        while not try_lock(self._lock):
            may_wait()
            time.sleep(0.005)
        try:
            self._set_up()
            yield
        finally:
            self.borrowed.rest()
            try:
                self.db.rollback()
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _set_up(self) -> None:
        if not self._is_set_up:
            if not self.value("PRAGMA user_version"):
                paths.write_private(self.folder / "key", os.urandom(32))
                paths.write_private(self.folder / "project", os.fsencode(self._project))
                self.db.executescript(_SCHEMA)
            self.db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 1000000; PRAGMA cache_size = -1000"
            )
            self._is_set_up = True

    def value(self, query: str, *parameters: object) -> Any:
        return next(iter(self.db.execute(query, parameters).fetchone() or ()), None)

    def state(self, path: str) -> State:
        found = self.db.execute("SELECT mode, content FROM files WHERE folder = ? AND name = ?", key(path))
        state = State(*found.fetchone() or ())
        return State(state.mode) if state.is_folder and not state.gap else state

    @functools.cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if len(secret := (self.folder / "key").read_bytes()) != 32:
            raise sqlite3.DatabaseError("its key is damaged")
        return AESGCM(secret)

    def seal(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, zstd.compress(data, 1), None)

    def unseal(self, sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return zstd.decompress(self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))
        except InvalidTag:
            raise Unavailable("the checkpoint's copy is damaged") from None

    def owns(self, blob: str) -> bool:
        return bool(self.value("SELECT 1 FROM blobs WHERE id = ?", blob))

    def put(self, blob: str, data: bytes) -> None:
        if not self.owns(blob):
            self.db.execute("INSERT INTO blobs VALUES (?, ?)", (blob, self.seal(data)))

    def put_pieces(self, size: int, pieces: Iterable[bytes]) -> str:
        """Versions of a large file share the pieces that they have in common. Returns the blob's id."""
        names: list[str] = []

        def put_one(piece: bytes) -> bytes:
            names.append(blob_id(len(piece), [piece]))
            self.put(names[-1], piece)
            return piece

        blob = blob_id(size, map(put_one, pieces))
        if not self.owns(blob):
            self.db.execute("INSERT INTO blobs VALUES (?, NULL)", (blob,))
            self.db.executemany(
                "INSERT INTO pieces VALUES (?, ?, ?)", ((blob, *each) for each in enumerate(names))
            )
        return blob

    def read(self, content: str) -> Iterator[bytes]:
        """In pieces. Raises a SidecarError, perhaps after the last, unless they are the recorded bytes."""
        if content.startswith(LINKED):
            with Path(self.borrowed.path(content[1:])).open("rb") as file:
                yield from iter(functools.partial(file.read, PIECE_BYTES), b"")
        elif (sealed := self.value("SELECT data FROM blobs WHERE id = ?", content)) is not None:
            yield self.unseal(sealed)
        elif self.owns(content):
            query = "SELECT piece FROM pieces WHERE blob = ? ORDER BY place"
            for (piece,) in self.db.execute(query, (content,)).fetchall():
                yield from self.read(piece)
        else:
            yield from self.borrowed.read(content, PIECE_BYTES)


def key(path: str) -> tuple[bytes, bytes]:
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return folder, name


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _mark_in_use(folder: Path) -> int:
    """A shared lock on the folder, which keeps another project's run from removing it."""
    while True:
        for each in (folder.parent, folder):
            each.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)
