"""A folder for bundles, shims and rtk's databases, which ends with its owner."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sidecar import paths
from sidecar.errors import StateError

NESTED = "nested"  # a file that a nested run leaves in the outer one's folder
_PREFIX = "sidecar-run-"


@contextlib.contextmanager
def create() -> Iterator[Path]:
    """Its owner holds a lock on it, which shows `sweep` that it is in use."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent()))
    except OSError as error:
        raise StateError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from error
    try:
        with _locked(folder):
            yield folder
    finally:
        remove(folder)


@contextlib.contextmanager
def renew(folder: Path) -> Iterator[Path]:
    """At a fixed place, without whatever its last owner left there."""
    remove(folder)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        yield folder
    finally:
        remove(folder)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def sweep() -> None:
    """Remove those whose owners were killed. An empty one may be just about to be locked."""
    for folder in _parent().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and any(folder.iterdir()):
                with _locked(folder):
                    remove(folder)


def _parent() -> Path:
    """The shims and the shell wrapper must be able to run there."""
    usual = Path(tempfile.gettempdir())
    return paths.state_dir() if os.statvfs(usual).f_flag & getattr(os, "ST_NOEXEC", 0) else usual


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
