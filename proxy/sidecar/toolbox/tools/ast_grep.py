from typing import Annotated

from msgspec import Meta

from sidecar.toolbox.base import Arguments
from sidecar.toolbox.files import matches, scopes, syntax_trees
from sidecar.toolbox.files.structure import Survey
from sidecar.toolbox.workspace import Workspace

LINES_PER_MATCH = 8


class Args(Arguments):
    """Search code by syntax. The pattern is one node, such as `log($MSG, $$$REST)`: `$X` is any one node,
    `$_` likewise but unnamed, `$$$X` any number. A repeated name must match the same code."""

    pat: Annotated[str, Meta(min_length=1)]
    path: Annotated[str, Meta(description="files, folders or globs, joined by `;`")] = "."
    lang: str = ""
    skip: Annotated[int, Meta(ge=0, description="files to skip, for the next page")] = 0


def run(workspace: Workspace, args: Args) -> str:
    survey = Survey(workspace, [args.pat], args.lang)
    found = {
        str(hit.path): (hit.content, [syntax_trees.lines_of(node)[:LINES_PER_MATCH] for node in hit.nodes[0]])
        for hit in survey.hits(scopes.parse(workspace, args.path))
    }
    counts = {name: len(spans) for name, (_, spans) in found.items()}
    return "\n".join([matches.report(workspace, counts, lambda *_: found, args.skip), *survey.remarks()])
