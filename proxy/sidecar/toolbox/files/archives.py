"""Zip and tar files. Nothing is ever unpacked to disk."""

import contextlib
import io
import lzma
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sidecar.toolbox.base import ToolError, size_of
from sidecar.toolbox.files.text import MAX_FILE_BYTES

ZIP_SUFFIXES = (".zip", ".jar", ".whl")
SUFFIXES = (*ZIP_SUFFIXES, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 1 << 30
MAX_MEMBERS = 200_000


def member_name(written: str) -> str:
    name = PurePosixPath(written.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts:
        raise ToolError(f"{written}: an entry's name must be relative, with no `..`")
    return "/".join(name.parts)


def sizes(path: Path) -> dict[str, int]:
    """Each file in the archive, with its size."""
    with _understood(path):
        if _is_zip(path):
            with zipfile.ZipFile(path) as archive:
                return {_plain(e.filename): e.file_size for e in archive.infolist() if not e.is_dir()}
        with tarfile.open(path) as tar:
            return {name: entry.size for name, entry in _tar_files(tar).items()}


def extract(path: Path, member: str) -> bytes:
    """`member` is one of `sizes`."""
    with _understood(path), contextlib.ExitStack() as opened:
        if _is_zip(path):
            archive = opened.enter_context(zipfile.ZipFile(path))
            file = archive.open({_plain(entry.filename): entry for entry in archive.infolist()}[member])
        else:
            tar = opened.enter_context(tarfile.open(path))
            file = tar.extractfile(_tar_files(tar)[member]) or io.BytesIO()
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{member} unpacks to more than {size_of(MAX_FILE_BYTES)}")
    return data


def with_member(path: Path, packed: bytes, member: str, data: bytes) -> bytes:
    """The archive's bytes, with one entry added or replaced."""
    with _understood(path):
        if _is_zip(path):
            return _zip_with(packed, member, data)
        if path.suffix.lower() != ".tar":
            raise ToolError(f"{path.name} is compressed; only a zip or a plain .tar can be written to")
        buffer = io.BytesIO(packed)
        entry = tarfile.TarInfo(member)
        entry.size, entry.mtime = len(data), int(time.time())
        with tarfile.open(fileobj=buffer, mode="a") as tar:  # of two entries with one name, the last counts
            if replaced := _tar_files(tar).get(member):
                entry.mode = replaced.mode
            tar.addfile(entry, io.BytesIO(data))
        return buffer.getvalue()


def _zip_with(packed: bytes, member: str, data: bytes) -> bytes:
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(packed)) as old,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        _check_extent(len(old.infolist()), sum(entry.file_size for entry in old.infolist()))
        new.comment = old.comment
        for entry in old.infolist():
            if _plain(entry.filename) == member and not entry.is_dir():
                entry.date_time = time.localtime()[:6]
                new.writestr(entry, data)
            else:
                with old.open(entry) as source, new.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        if member not in map(_plain, new.namelist()):
            new.writestr(member, data)
    return buffer.getvalue()


def _tar_files(tar: tarfile.TarFile) -> dict[str, tarfile.TarInfo]:
    files = {}
    for count, entry in enumerate(tar):
        _check_extent(count, entry.offset_data + entry.size)
        if entry.isfile():
            files[_plain(entry.name)] = entry
    return files


def _check_extent(members: int, unpacked: int) -> None:
    if members > MAX_MEMBERS or unpacked > MAX_UNPACKED_BYTES:
        raise ToolError(f"the archive has over {MAX_MEMBERS:,} entries, or unpacks to over 1 GB")


def _plain(name: str) -> str:
    return PurePosixPath(name).as_posix()


def _is_zip(path: Path) -> bool:
    return path.name.lower().endswith(ZIP_SUFFIXES)


@contextlib.contextmanager
def _understood(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise ToolError(f"{path.name} is damaged, encrypted or no archive: {error}") from error
