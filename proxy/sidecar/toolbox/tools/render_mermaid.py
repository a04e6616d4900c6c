import re
import sys
from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct

from sidecar.toolbox import programs
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import commit, rows
from sidecar.toolbox.workspace import Workspace

MAX_LINES = 240
MAX_CHARS = 80_000
MAX_SECONDS = 20


class Config(Struct, frozen=True, rename="camel"):
    use_ascii: bool = False


class Args(Arguments, rename="camel"):
    """Draw a small Mermaid diagram as text."""

    mermaid: Annotated[str, Meta(min_length=1, max_length=20_000)]
    config: Config = Config()
    output_path: Annotated[str, Meta(description="also save the whole drawing here")] = ""
    overwrite: bool = False


def run(workspace: Workspace, args: Args) -> str:
    drawing = _drawn(workspace, re.sub(r"\A```\w*\n|\n```\Z", "", args.mermaid.strip()), args.config)
    shown = "\n".join(drawing[:MAX_CHARS].split("\n")[:MAX_LINES])
    if shown != drawing:
        shown += f"\n{rows.GAP} cut; outputPath saves all of it"
    if not args.output_path:
        return shown
    with commit.turn():
        file = commit.existing(workspace.writable(args.output_path), overwrite=args.overwrite)
        commit.commit([replace(file, after=f"{drawing}\n".encode())])
    return f"{shown}\nSaved to {workspace.shown(file.path)}"


def _drawn(workspace: Workspace, source: str, config: Config) -> str:
    """In a process that can be stopped: laying out a few hundred tangled edges takes minutes."""
    arguments = ["-P", "-X", "utf8", "-m", "termaid", *["--ascii"] * config.use_ascii]
    done = programs.run(workspace, sys.executable, arguments, seconds=MAX_SECONDS, stdin=source.encode())
    if done.returncode or not done.stdout.strip():
        raise ToolError(f"nothing could be drawn: {done.stderr.decode().strip() or 'the diagram is empty'}")
    return done.stdout.decode().rstrip("\n")
