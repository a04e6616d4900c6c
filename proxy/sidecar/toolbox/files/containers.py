"""Paths that reach into a file: `a.zip:member`, `app.db:table:key`, `app.db?q=…`."""

import re
from pathlib import Path

from sidecar.toolbox.files import archives, databases
from sidecar.toolbox.workspace import Workspace

_SUFFIXES = "|".join(map(re.escape, (*archives.SUFFIXES, *databases.SUFFIXES)))
_CONTAINER_END = re.compile(rf"(?:{_SUFFIXES})(?=[:?])", re.IGNORECASE)


def split_container(workspace: Workspace, written: str) -> tuple[str, str]:
    """The file's path, and the address inside it (if any) with its leading `:` or `?`."""
    end = _CONTAINER_END.search(written)
    if end is None or workspace.exists(written):
        return written, ""
    return written[: end.end()], written[end.end() :]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(archives.SUFFIXES) and path.is_file()


def is_database(path: Path) -> bool:
    """Other kinds of file are named `.db` too. SQLite leaves a new database empty."""
    if not path.name.lower().endswith(databases.SUFFIXES) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) in (b"SQLite format 3\0", b"")
