import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from sidecar.display import counted
from sidecar.toolbox.base import Arguments, ToolError, size_of
from sidecar.toolbox.files import archives, commit, containers, databases, text
from sidecar.toolbox.workspace import Workspace


class Args(Arguments):
    """Create or replace a whole file. `a.zip:entry` or `a.tar:entry` writes into an archive.
    `a.db:table` inserts JSON rows; `a.db:table:key` updates one, or deletes it if content is empty."""

    path: Annotated[str, Meta(min_length=1)]
    content: Annotated[str, Meta(max_length=text.MAX_FILE_BYTES)]


def run(workspace: Workspace, args: Args) -> str:
    name, address = containers.split_container(workspace, args.path)
    path = workspace.writable(name)
    if name.endswith("/") or path.is_dir():
        raise ToolError(f"{name} is a folder")
    is_archive, is_database = containers.is_archive(path), containers.is_database(path)
    if address and is_database:
        return f"[{workspace.shown(path)}] {databases.write(path, address, args.content)}"
    if address and not is_archive:
        state = "is no SQLite database" if path.exists() else "does not exist"
        raise ToolError(f"{name} {state}; an archive or database must be there to be written into")
    if not address and (is_archive or is_database) and path.stat().st_size:
        part = "entry" if is_archive else "table"
        raise ToolError(f"text would replace all that {name} holds; write to {name}:{part}")
    data = args.content.encode()
    with commit.turn():
        old = commit.existing(path)
        if address:
            return _entry(workspace, old, address[1:], data)
        commit.commit([replace(old, after=data, executable=args.content.startswith("#!"))])
    return _summary(workspace, path, data, "created" if old.before is None else "overwrote")


def _entry(workspace: Workspace, archive: commit.Change, written: str, data: bytes) -> str:
    member = archives.member_name(written)
    if not member:
        raise ToolError(f"name the entry to write, as in {archive.path.name}:folder/file.txt")
    workspace.writable(str(archive.path / member))
    packed = archives.with_member(archive.path, archive.before or b"", member, data)
    commit.commit([replace(archive, after=packed)])
    return f"[{workspace.shown(archive.path)}:{member}] wrote {size_of(len(data))}"


def _summary(workspace: Workspace, path: Path, data: bytes, verb: str) -> str:
    with contextlib.suppress(text.NotText):
        content = text.decode(data, path.name)
        lines = counted(len(content.lines), "line")
        return f"{workspace.header(path, content)} {verb}, {lines}, {size_of(len(data))}"
    return f"[{workspace.shown(path)}] {verb}, {size_of(len(data))}"
