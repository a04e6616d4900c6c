import re
from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct

from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import commit, rows
from sidecar.toolbox.workspace import Workspace

MAX_LINES = 240
MAX_CHARS = 80_000


class Config(Struct, frozen=True, rename="camel"):
    use_ascii: bool = False


class Args(Arguments, rename="camel"):
    """Draw a small Mermaid diagram as text."""

    mermaid: Annotated[str, Meta(min_length=1, max_length=20_000)]
    config: Config = Config()
    output_path: Annotated[str, Meta(description="also save the whole drawing here")] = ""
    overwrite: bool = False


def run(workspace: Workspace, args: Args) -> str:
    import termaid

    source = re.sub(r"\A```\w*\n|\n```\Z", "", args.mermaid.strip())
    problem = termaid.type_problem(source)
    drawing = "" if problem else termaid.render(source, use_ascii=args.config.use_ascii)
    if not drawing.strip():
        raise ToolError(f"nothing could be drawn: {problem or 'the diagram is empty'}")
    shown = "\n".join(drawing[:MAX_CHARS].split("\n")[:MAX_LINES])
    if shown != drawing:
        shown += f"\n{rows.GAP} cut; outputPath saves all of it"
    if not args.output_path:
        return shown
    with commit.turn():
        file = commit.existing(workspace.writable(args.output_path))
        if file.before is not None and not args.overwrite:
            raise ToolError(f"{args.output_path} exists; pass overwrite=true to replace it")
        commit.commit([replace(file, after=f"{drawing}\n".encode())])
    return f"{shown}\nSaved to {workspace.shown(file.path)}"
