"""Changing several files: all of them, or none."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sidecar import paths
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.text import read_bytes


@dataclass(frozen=True, slots=True)
class Change:
    path: Path
    before: bytes | None  # what the change was worked out from; None where there was no file
    after: bytes | None  # None deletes
    like: os.stat_result | None = None  # whose mode and owner to keep
    executable: bool = False  # by whoever may read it


def existing(path: Path, *, overwrite: bool = True) -> Change:
    """A file as it is now, to be given another `after`."""
    if not path.exists():
        return Change(path, None, None)
    if not overwrite:
        raise ToolError(f"{path.name} exists; pass overwrite=true to replace it")
    if not os.access(path, os.W_OK):
        raise ToolError(f"{path.name} is read-only")
    data = read_bytes(path)
    return Change(path, data, data, path.stat())


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Held from reading a file to replacing it, so that no two toolboxes lose each other's changes."""
    with (paths.state_dir() / "toolbox.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def commit(changes: Sequence[Change]) -> None:
    """Every file is drafted beside its target first, so a full disk stops this before any change."""
    changes = sorted((c for c in changes if c.before != c.after), key=lambda c: c.after is None)
    with contextlib.ExitStack() as drafted, contextlib.ExitStack() as undo:
        for change in changes:
            for folder in reversed([parent for parent in change.path.parents if not parent.exists()]):
                folder.mkdir()
                undo.callback(folder.rmdir)
        undo.callback(drafted.close)  # a folder must be empty before it can go
        drafts = [drafted.enter_context(_draft(change)) for change in changes]
        for change, draft in zip(changes, drafts, strict=True):
            # Other programs take no lock, so this look comes as late as it can.
            if _content(change.path) != change.before:
                raise ToolError(
                    f"{change.path.name} changed meanwhile, so nothing was written; read it again"
                )
            _install(draft, change.path)
            undo.callback(_revert, change)
        undo.pop_all()


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


@contextlib.contextmanager
def _draft(change: Change) -> Iterator[Path | None]:
    if change.after is None:
        yield None
        return
    draft = change.path.with_name(f".sidecar-{os.urandom(6).hex()}.tmp")
    mode = 0o600 if change.like else 0o755 if change.executable else 0o666
    try:
        with paths.create(draft, mode) as file:
            file.write(change.after)
            file.flush()
            if change.like:
                with contextlib.suppress(PermissionError):  # only root may give a file away
                    os.fchown(file.fileno(), change.like.st_uid, change.like.st_gid)
                kept = stat.S_IMODE(change.like.st_mode)
                os.fchmod(file.fileno(), kept | (kept & 0o444) >> 2 if change.executable else kept)
            os.fsync(file.fileno())
        yield draft
    except OSError as error:
        raise ToolError(f"cannot write {change.path.name}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _install(draft: Path | None, path: Path) -> None:
    if draft:
        draft.replace(path)
    else:
        path.unlink()


def _revert(change: Change) -> None:
    with _draft(replace(change, after=change.before)) as draft:
        _install(draft, change.path)
