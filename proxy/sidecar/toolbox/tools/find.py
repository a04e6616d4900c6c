import contextlib
import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from sidecar.display import counted
from sidecar.toolbox.base import Arguments
from sidecar.toolbox.files import scopes
from sidecar.toolbox.workspace import Workspace

MAX_LIMIT = 2_000


class Args(Arguments):
    """List files and folders by glob, newest first. A glob with no slash matches at any depth."""

    path: Annotated[str, Meta(description="globs or folders, joined by `;`, such as src/**/*.py")] = "."
    hidden: bool = True
    gitignore: bool = True
    limit: Annotated[int, Meta(ge=1)] = 200


def run(workspace: Workspace, args: Args) -> str:
    changed: dict[str, int] = {}
    for scope in scopes.parse(workspace, args.path, names_are_globs=True):
        for name in scopes.entries(workspace, scope, gitignore=args.gitignore, hidden=args.hidden):
            with contextlib.suppress(OSError):  # gone since the walk
                changed[name] = os.lstat(name).st_mtime_ns
    if not changed:
        scopes.parse(workspace, args.path)  # a plain name that is nowhere is a missing path
    newest = sorted(changed, key=lambda name: (-changed[name], name))[: min(args.limit, MAX_LIMIT)]
    count = counted(len(changed), "path") + f"; the newest {len(newest)}:" * (len(newest) < len(changed))
    return "\n".join([count, *(workspace.shown(Path(name)) + "/" * name.endswith("/") for name in newest)])
