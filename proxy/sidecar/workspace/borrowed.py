"""Hard links to the object files of a project's repositories, so that what git holds need not be copied.

Git never rewrites such a file. A link takes no space, and outlives `git gc` and `rm -rf .git`.
The links last while the store is in use, and the first look of its next user makes them again.
"""

import bisect
import contextlib
import hashlib
import mmap
import os
import re
import shutil
import struct
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from sidecar.workspace import git

OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}|pack/\w+-[0-9a-f]{40}\.(?:pack|idx)")
_INDEX_START = b"\xfftOc\0\0\0\2"
_IDS_AT = len(_INDEX_START) + 256 * 4


def blob_hash(size: int) -> "hashlib._Hash":
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


class Borrowed:
    """A bare repository with no history. Call `rest` after each job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._objects = f"{folder}/objects"
        self._indexes: dict[str, mmap.mmap] | None = None
        self._reader: subprocess.Popen[bytes] | None = None

    def path(self, name: str) -> str:
        return f"{self._objects}/{name}"

    def link_all(self, objects: Path) -> Iterator[None]:
        """Yields after each folder, as there may be a great many files. Stops if links cannot be made."""
        for names in _object_files(str(objects)):
            if not all(self.link(f"{objects}/{name}", name) for name in names):
                return
            yield

    def link(self, source: str, name: str) -> bool:
        """False across file systems, and for another user's file."""
        try:
            try:
                os.link(source, self.path(name), follow_symlinks=False)
            except FileNotFoundError:
                for folder in (
                    self._folder,
                    self._folder / "refs",
                    self._objects,
                    Path(self.path(name)).parent,
                ):
                    Path(folder).mkdir(mode=0o700, exist_ok=True)
                (self._folder / "HEAD").write_text("ref: refs/heads/none\n")
                os.link(source, self.path(name), follow_symlinks=False)
        except FileExistsError:
            return True
        except OSError:
            return False
        if name.startswith("pack/"):
            self._close_indexes()
        return True

    def holds(self, blob: str, without: Collection[str] = ()) -> bool:
        """Asking git instead would take longer than reading the file did."""
        loose = f"{blob[:2]}/{blob[2:]}"
        return self.is_packed(blob, without) or (
            loose not in without and os.access(self.path(loose), os.F_OK)
        )

    def has_gained(self, blob: str, since: float) -> bool:
        """Whether git has stored it since a time, as when a file is changed and added in one go."""
        loose = Path(self.path(f"{blob[:2]}/{blob[2:]}"))
        return loose.is_file() and loose.stat().st_mtime >= since

    def is_packed(self, blob: str, without: Collection[str] = ()) -> bool:
        wanted = bytes.fromhex(blob)
        return any(
            pack not in without and _lists(index, wanted) for pack, index in self._open_indexes().items()
        )

    def read(self, blob: str, size: int) -> Iterator[bytes]:
        """In pieces of that size. Raises GitError, perhaps after the last, if they are not that blob."""
        if self._reader is None:
            self._reader = subprocess.Popen(
                [git.program(), "cat-file", "--batch"],
                env=git.environment({}) | {"GIT_DIR": str(self._folder)},
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        # Until this blob has been read to its end, nobody else may use the process.
        reader, self._reader = self._reader, None
        assert reader.stdin and reader.stdout
        try:
            os.write(reader.stdin.fileno(), f"{blob}\n".encode())
            length = int(head[2]) if len(head := reader.stdout.readline().split()) == 3 else 0
            digest = blob_hash(length)
            for left in range(length, 0, -size):
                digest.update(piece := reader.stdout.read(min(left, size)))
                yield piece
            if len(head) != 3 or digest.hexdigest() != blob:
                raise git.GitError("git's copy is damaged")
            reader.stdout.read(1)
            self._reader = reader
        finally:
            if self._reader is not reader:
                _end(reader)

    def orphans(self) -> dict[str, int]:
        """The files that no repository has any more, and the space that each takes."""
        found = {}
        for names in _object_files(self._objects):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    if (status := os.lstat(self.path(name))).st_nlink == 1:
                        found[name] = status.st_size
        return found

    def give_back(self) -> None:
        self.rest()
        shutil.rmtree(self._folder, ignore_errors=True)

    def rest(self) -> None:
        self._close_indexes()
        if self._reader:
            _end(self._reader)
            self._reader = None

    def _open_indexes(self) -> dict[str, mmap.mmap]:
        if self._indexes is None:
            self._indexes = {}
            for path in Path(self._objects, "pack").glob("*.idx"):
                with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
                    if path.with_suffix(".pack").exists() and file.read(8) == _INDEX_START:
                        index = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                        self._indexes[f"pack/{path.stem}.pack"] = index
        return self._indexes

    def _close_indexes(self) -> None:
        for index in (self._indexes or {}).values():
            index.close()
        self._indexes = None


def _lists(index: mmap.mmap, wanted: bytes) -> bool:
    """A pack's index has, for each first byte, a count of the ids up to it; and then the ids, sorted."""

    def id_at(place: int) -> bytes:
        return index[_IDS_AT + 20 * place : _IDS_AT + 20 * place + 20]

    if len(index) < _IDS_AT:
        return False
    start, end = struct.unpack_from(">2I", index, 4 + 4 * wanted[0])
    return id_at(bisect.bisect_left(range(end), wanted, start if wanted[0] else 0, key=id_at)) == wanted


def _object_files(objects: str) -> Iterator[list[str]]:
    for folder in ("pack", *(f"{number:02x}" for number in range(256))):
        with contextlib.suppress(OSError):
            names = [f"{folder}/{name}" for name in os.listdir(f"{objects}/{folder}")]  # noqa: PTH208
            yield list(filter(OBJECT_FILE.fullmatch, names))


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
