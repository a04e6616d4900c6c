"""A private temporary folder for each conversation."""

import os
import shutil
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from sidecar.errors import StateError

NAME_CHARS = 8  # the model pays for the path on every request


def root(env: Mapping[str, str]) -> Path:
    temporary = Path(env.get("TMPDIR", ""))
    return (temporary if temporary.is_absolute() else Path("/tmp")) / f"sidecar-{os.getuid()}"


def folders(env: Mapping[str, str]) -> list[Path]:
    """Oldest first."""
    if not os.path.lexists(top := root(env)):
        return []
    _require_private(top)
    found = (folder for folder in top.iterdir() if folder.is_dir() and not folder.is_symlink())
    return sorted(found, key=lambda folder: folder.stat().st_mtime)


def remove(folder: Path) -> None:
    try:
        for parent, children, _ in folder.walk():  # Go's module cache, for one, is read-only
            for child in children:
                (parent / child).chmod(0o700)
        shutil.rmtree(folder)
    except OSError as error:
        raise StateError(f"cannot remove {error.filename}: {error.strerror}") from error


def clean(env: Mapping[str, str], older_than_days: float) -> list[Path]:
    """Remove the folders of conversations that have been quiet for that long."""
    cutoff = time.time() - older_than_days * 86400
    stale = [folder for folder in folders(env) if folder.stat().st_mtime <= cutoff]
    for folder in stale:
        remove(folder)
    return stale


def _require_private(top: Path) -> None:
    """Anyone can make this name in /tmp first, or point it at somebody else's files."""
    status = top.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise StateError(f"{top} is not a private folder of yours: remove it, or set TMPDIR")


def make(folder: Path) -> None:
    try:
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        _require_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        os.utime(folder)  # in use, as far as `clean` and the system's own cleaner can tell
    except OSError as error:
        raise StateError(f"cannot make the scratch folder {folder}: {error.strerror}") from error
