"""Which files would be replaced by unpacking an archive."""

# ruff: noqa: PTH113, PTH202  (pathlib raises on a path that is too long, or not ours to see)

import contextlib
import itertools
import os.path
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from sidecar.verdicts import marks
from sidecar.verdicts.process import STDIN, Process

_MAX_MEMBERS = 20_000
_MAX_BYTES = 200 << 20  # of a tar, which must be read through to be listed
_KEEPS = ("-k", "--keep-old-files", "--skip-old-files", "--keep-newer-files", "--backup", "-O", "--to-stdout")


@dataclass(frozen=True, slots=True)
class Archive:
    path: str  # empty for standard input
    wanted: tuple[str, ...]  # members, or globs for them; none is all
    stripped: int = 0  # leading folders

    def would_change(self, folder: str) -> set[str]:
        """This blocks. What lies past a limit, or past damage, is not seen."""
        found = set()
        with contextlib.suppress(Exception):  # each kind of compression has errors of its own
            for name, size, read in itertools.islice(self._files(), _MAX_MEMBERS):
                path = os.path.normpath("/".join([folder, *name.split("/")[self.stripped :]]))
                is_wanted = any(fnmatchcase(f"{name}/", f"{glob.rstrip('/')}/*") for glob in self.wanted)
                is_aimed = (is_wanted or not self.wanted) and path.startswith(f"{folder}/")
                if is_aimed and os.path.isfile(path) and _differs(path, size, read):
                    found.add(path)
        return found

    def _files(self) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
        import tarfile
        import zipfile

        if not tarfile.is_tarfile(self.path):
            with zipfile.ZipFile(self.path) as zipped:
                for entry in zipped.infolist():
                    yield entry.filename, entry.file_size, partial(zipped.read, entry)
            return
        with tarfile.open(self.path) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content.read
                if member.offset + member.size > _MAX_BYTES:
                    return


def _differs(path: str, size: int, read: Callable[[], bytes]) -> bool:
    return size != os.path.getsize(path) or size > _MAX_BYTES or read() != Path(path).read_bytes()


def unpacked_by(process: Process) -> tuple[Archive, str] | None:
    """The archive and the folder, if it would replace files there without asking."""
    if process.name not in ("tar", "unzip") or marks.ANY.search(f"{process.folder} {process}"):
        return None
    given = process.given
    if process.name == "unzip":
        if not given.has("-o") or given.has("-l", "-t", "-p") or not given.operands:
            return None
        archive = Archive(process.path(given.operands[0]), tuple(given.operands[1:]))
        return archive, process.path("".join(given.values("-d")[-1:]) or ".")
    if not given.has("-x", "--extract", "--get") or given.has(*_KEEPS):
        return None
    file = next(iter(given.values("-f", "--file")), STDIN[0])
    stripped = "".join(given.values("--strip-components", "--strip"))[:3]
    archive = Archive(
        "" if file in STDIN else process.path(file),
        tuple(given.operands),
        int(stripped) if stripped.isdecimal() else 0,
    )
    return archive, process.path("".join(given.values("-C", "--directory")[-1:]) or ".")
