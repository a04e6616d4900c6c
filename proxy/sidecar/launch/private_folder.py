"""A folder for bundles, shims and rtk's databases, which ends with its owner."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from sidecar.errors import StateError

_PREFIX = "sidecar-run-"
_SECONDS_TO_LOCK = 10


@contextlib.contextmanager
def create() -> Iterator[Path]:
    """Its owner holds a lock on it, which shows `sweep` that it is in use."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError as error:
        raise StateError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from error
    try:
        with _locked(folder):
            yield folder
    finally:
        remove(folder)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def sweep() -> None:
    """Remove what was left when a launcher and its proxy were killed together."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                with _locked(folder):
                    remove(folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
