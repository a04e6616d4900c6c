"""What a tool can make again, so that checkpoints leave it out. The names are in policies/undo.toml."""

import os.path
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from sidecar import policy
from sidecar.workspace.git import GitError, Repository

_MAX_ARGUMENTS = 200


class _Names(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    caches: frozenset[str]
    installed: frozenset[str]
    markers: tuple[str, ...]
    built: frozenset[str]
    expendable: tuple[str, ...]


def _names() -> _Names:
    return policy.load("undo.toml", _Names)


def is_expendable(path: str) -> bool:
    return path.endswith(_names().expendable)


def by_name(path: str) -> Literal["always", "built"] | None:
    """From the names in a relative path alone. What is "built" can be rebuilt only if git ignores it."""
    parts = set(path.split("/"))
    if parts & (_names().caches | _names().installed) or is_expendable(path):
        return "always"
    return "built" if parts & _names().built else None


def is_rebuildable(path: Path) -> bool:
    """Whether it is, or lies in, a cache, installed packages or ignored build output. It may ask git."""
    repository = Repository.around(path.parent)
    root = repository.root if repository else Path(path.anchor)
    inside = path.relative_to(root)
    folders = [str(each) for each in (inside, *inside.parents)[:-1] if os.path.isdir(root / each)]  # noqa: PTH112
    try:
        built = [folder for folder in folders if folder.rpartition("/")[2] in _names().built]
        ignored = repository.ignored(built) if repository else set()
    except GitError:
        return False
    return bool(among(folders, root, repository, ignored))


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
            or any(os.access(f"{root}/{folder}/{marker}", os.F_OK) for marker in names.markers)
        ):
            likely.append(folder)
    try:
        return caches | set(likely) - _with_tracked_files(likely, repository)
    except GitError:
        return caches | {folder for folder in likely if folder.rpartition("/")[2] in names.installed}


def _with_tracked_files(folders: list[str], repository: Repository | None) -> set[str]:
    found: set[str] = set()
    for start in range(0, len(folders) if repository else 0, _MAX_ARGUMENTS):
        assert repository
        some = folders[start : start + _MAX_ARGUMENTS]
        tracked = "\0" + "\0".join(repository.tracked(*some))
        found |= {folder for folder in some if f"\0{folder}/" in tracked}
    return found
