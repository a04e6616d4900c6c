"""What a tool can make again, so that checkpoints leave it out. The names are in policies/undo.toml."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from sidecar import policy
from sidecar.workspace.git import GitError, Repository

_MAX_ARGUMENTS = 200


class _Names(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    caches: frozenset[str]
    installed: frozenset[str]
    markers: tuple[str, ...]
    environment: tuple[str, ...]
    built: frozenset[str]
    expendable: tuple[str, ...]


def _names() -> _Names:
    return policy.load("undo.toml", _Names)


def is_expendable(path: str) -> bool:
    return path.endswith(_names().expendable)


def by_name(path: str) -> bool:
    """Whether the names in a relative path suggest that a tool made it."""
    names = _names()
    return is_expendable(path) or not (names.caches | names.installed | names.built).isdisjoint(
        path.split("/")
    )


def among(
    folders: list[str], root: Path, repository: Repository | None, ignored: Collection[str]
) -> set[str]:
    """Those of these folders that can be rebuilt. They are named from the root, which is the repository's."""
    names, caches, likely = _names(), set(), []
    for folder in folders:
        name = folder.rpartition("/")[2]
        if name in names.caches:
            caches.add(folder)
        elif (
            name in names.installed
            or (name in names.built and folder in ignored)
            or _is_marked(f"{root}/{folder}")
        ):
            likely.append(folder)
    try:
        return caches | set(likely) - _with_tracked_files(likely, repository)
    except GitError:
        return caches | {folder for folder in likely if folder.rpartition("/")[2] in names.installed}


def _is_marked(folder: str) -> bool:
    with contextlib.suppress(OSError):
        if os.access(f"{folder}/{_names().environment[0]}", os.F_OK):
            return set(os.listdir(folder)) <= set(_names().environment)  # noqa: PTH208
    return any(os.access(f"{folder}/{marker}", os.F_OK) for marker in _names().markers)


def _with_tracked_files(folders: list[str], repository: Repository | None) -> set[str]:
    found: set[str] = set()
    for start in range(0, len(folders) if repository else 0, _MAX_ARGUMENTS):
        assert repository
        some = folders[start : start + _MAX_ARGUMENTS]
        tracked = "\0" + "\0".join(repository.tracked(*some))
        found |= {folder for folder in some if f"\0{folder}/" in tracked}
    return found
