import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from sidecar.display import counted
from sidecar.toolbox import web
from sidecar.toolbox.base import Arguments, Output, ToolError, size_of
from sidecar.toolbox.files import archives, containers, databases, documents, rows, text
from sidecar.toolbox.files.rows import Selector
from sidecar.toolbox.workspace import Workspace

MAX_LIMIT = 20_000
MAX_ENTRIES = 400
MAX_PICTURE_BYTES = 8 << 20


class Args(Arguments):
    """Read a file as `[path#TAG]` and `N:text` rows; also a folder, PDF, notebook, image or URL.
    After the path: `:5`, `:5-`, `:5-20`, `:5+10`, lists such as `:1-9,40-60`, `:raw` (no numbers, uncut).
    Zip or tar: `a.zip`, `a.zip:entry`. SQLite: `a.db`, `a.db:table?limit=20&where=…`, `a.db:table:key`,
    `a.db?q=SELECT …`."""

    path: Annotated[str, Meta(min_length=1)]
    limit: Annotated[int, Meta(ge=1, description="most lines")] = 2000


def run(workspace: Workspace, args: Args) -> str | Output:
    limit = min(args.limit, MAX_LIMIT)
    if args.path.lower().startswith(("http://", "https://")):
        return _url(workspace, args.path, limit)
    name, address = containers.split_container(workspace, args.path)
    selector = Selector()
    if not workspace.exists(name):
        name, selector = rows.split_selector(name)
    path = workspace.existing(name)
    if path.is_dir():
        return _folder(workspace, path)
    if containers.is_database(path):
        return databases.read(workspace, path, address)
    if containers.is_archive(path):
        return _archive(workspace, path, address[1:], limit)
    if address:
        selector = rows.split_selector(args.path)[1]
    return _content(workspace, workspace.shown(path), text.read_bytes(path), selector, limit, path)


def _content(
    workspace: Workspace, name: str, data: bytes, selector: Selector, limit: int, path: Path | None = None
) -> str | Output:
    """`path` is given for a file that `edit` could change."""
    if picture := documents.picture_of(data):
        if len(data) > MAX_PICTURE_BYTES:
            raise ToolError(f"{name} is {size_of(len(data))}; the limit is {size_of(MAX_PICTURE_BYTES)}")
        return Output(f"[{name}] {picture.media_type}, {size_of(len(data))}", picture)
    if data.startswith(b"%PDF-"):
        content, path = text.Text(text.split(documents.pdf_text(data, name))), None
    else:
        content = text.decode(data, name)
        if name.lower().endswith(".ipynb") and not selector.raw:
            cells = documents.notebook_text(text.showable(content.source), name)
            content, path = text.Text(text.split(cells)), None
    shown = rows.page(workspace, name, content, selector, limit)
    if selector.raw:
        return shown
    return f"{workspace.header(path, content) if path else f'[{name}]'}\n{shown}"


def _url(workspace: Workspace, written: str, limit: int) -> str | Output:
    path_start = written.find("/", len("https://"))  # before it, `:8080` is a port
    url, selector = rows.split_selector(written) if path_start > 0 else (written, Selector())
    response = web.download(workspace, url)
    kind = response.headers.get("content-type", "").lower()
    if "html" in kind and not selector.raw:
        data = documents.html_text(response.text).encode()
    else:
        data = response.text.encode() if response.charset_encoding else response.content
    return _content(workspace, url if path_start > 0 else f"{url}/", data, selector, limit)


def _archive(workspace: Workspace, path: Path, written: str, limit: int) -> str | Output:
    sizes = archives.sizes(path)
    member, selector = (written, Selector()) if written in sizes else rows.split_selector(written)
    member = archives.member_name(member)
    name = f"{workspace.shown(path)}:{member}".removesuffix(":")
    if member in sizes:
        workspace.readable(str(path / member))
        return _content(workspace, name, archives.extract(path, member), selector, limit)
    below = [entry for entry in sorted(sizes) if not member or entry.startswith(f"{member}/")]
    if member and not below:
        raise ToolError(f"{path.name} has no file {member}; read {workspace.shown(path)} for a list")
    return _listing(name, [f"{entry}  {size_of(sizes[entry])}" for entry in below[:MAX_ENTRIES]], len(below))


def _folder(workspace: Workspace, path: Path) -> str:
    with os.scandir(path) as scan:
        entries = sorted(scan, key=lambda entry: (not entry.is_dir(follow_symlinks=False), entry.name))
    return _listing(f"{workspace.shown(path)}/", list(map(_entry, entries[:MAX_ENTRIES])), len(entries))


def _entry(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_symlink():
            return f"{entry.name} -> {Path(entry).readlink()}"
        if entry.is_dir():
            return f"{entry.name}/  {counted(sum(1 for _ in Path(entry).iterdir()), 'item')}"
        return f"{entry.name}  {size_of(entry.stat().st_size)}"
    except OSError as error:
        return f"{entry.name}  ({error.strerror})"


def _listing(name: str, lines: list[str], total: int) -> str:
    rest = [f"{rows.GAP} {total - len(lines):,} more"] if total > len(lines) else []
    return "\n".join([f"[{name}] {counted(total, 'item')}", *lines, *rest])
