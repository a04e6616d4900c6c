import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from sidecar import jsonio
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import matches, scopes, text
from sidecar.toolbox.files.rows import Selector
from sidecar.toolbox.workspace import Workspace

MAX_CONTEXT = 10
_ESCAPED_NEWLINE = re.compile(r"(?<!\\)(?:\\\\)*\\n")
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_NEWLINE_ESCAPE_OR_CLASS = re.compile(r"(\n|\\n)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]?")


class Args(Arguments):
    """Search files by regex (ripgrep syntax). Rows are `N:text` under `[path#TAG]`, ready for edit."""

    pattern: Annotated[str, Meta(min_length=1)]
    path: Annotated[str, Meta(description="files, folders or globs, joined by `;`; also file:50-100")] = "."
    case: Annotated[bool | None, Meta(description="match case; default: if the pattern has capitals")] = None
    literal: bool = False
    context: Annotated[int, Meta(ge=0, description="lines around each match, up to 10")] = 0
    gitignore: bool = True
    multiline: bool = False
    skip: Annotated[int, Meta(ge=0, description="files to skip, for the next page")] = 0


def run(workspace: Workspace, args: Args) -> str:
    """One pass only counts, which is as quick as ripgrep gets. A second finds the lines of one page."""
    options = _options(args)
    counts: dict[str, int] = {}
    limits: dict[str, list[Selector]] = {}
    for scope in scopes.parse(workspace, args.path):
        if scope.lines:
            limits.setdefault(str(scope.root), []).append(scope.lines)
        else:
            counts |= _counts(
                workspace, scope, [*options, *scopes.walk_options(scope, gitignore=args.gitignore)]
            )
    limited = {}
    for name in limits.keys() - counts.keys():
        content = text.load(Path(name))
        spans = _spans_in(workspace, options, content)
        if spans := [span for span in spans if any(span.start in lines for lines in limits[name])]:
            limited[name], counts[name] = (content, spans), len(spans)

    def fetch(names: list[str], most: int) -> dict[str, tuple[text.Text, list[range]]]:
        return _page(workspace, [*options, f"--max-count={most}"], names) | limited

    return matches.report(workspace, counts, fetch, args.skip, min(args.context, MAX_CONTEXT))


def _options(args: Args) -> list[str]:
    pattern = _SPECIAL.sub(r"\\\g<0>", args.pattern) if args.literal else args.pattern
    is_multiline = "\n" in pattern or _ESCAPED_NEWLINE.search(pattern)
    # Rows show no CR, so a newline in the pattern must take one.
    pattern = _NEWLINE_ESCAPE_OR_CLASS.sub(lambda found: r"(?:\r?\n)" if found[1] else found[0], pattern)
    return [
        {None: "--smart-case", True: "--case-sensitive", False: "--ignore-case"}[args.case],
        "--crlf",
        "--max-filesize=16M",
        *["--multiline"] * bool(args.multiline or is_multiline),
        f"--regexp={pattern}",
    ]


def _counts(workspace: Workspace, scope: scopes.Scope, options: list[str]) -> dict[str, int]:
    with tempfile.TemporaryFile() as names:  # a pipe would wake us, and take a core, for each file
        scopes.ripgrep(workspace, ["--count", "--with-filename", "--null", *options], stdout=names)
        names.seek(0)
        listed = names.read()
    found = re.findall(r"([^\0]+)\0(\d+)\r?\n", os.fsdecode(listed))
    return {name: int(count) for name, count in found if scope.holds(name) and workspace.may_read(name)}


def _page(
    workspace: Workspace, options: list[str], names: list[str]
) -> dict[str, tuple[text.Text, list[range]]]:
    spans = _spans(workspace, [*options, "--", *names])
    found = {}
    for name in names:
        with contextlib.suppress(ToolError, OSError):
            content = text.load(Path(name))
            # To ripgrep, a file whose lines end in CR alone is one line; and it names only UTF-8 paths.
            is_plain = content.newline != "\r" and name in spans
            ours = spans[name] if is_plain else _spans_in(workspace, options, content)
            if ours:
                found[name] = content, ours
    return found


def _spans_in(workspace: Workspace, options: list[str], content: text.Text) -> list[range]:
    return _spans(workspace, [*options, "-"], jsonio.utf8(content.source + "\n")).get("<stdin>", [])


def _spans(workspace: Workspace, arguments: list[str], stdin: bytes = b"") -> dict[str, list[range]]:
    spans: dict[str, list[range]] = {}
    for line in scopes.ripgrep(workspace, ["--json", *arguments], stdin).stdout.splitlines():
        if line.startswith(b'{"type":"match"'):
            match = jsonio.loads(line)["data"]
            first, more = match["line_number"], match["lines"].get("text", "")[:-1].count("\n")
            spans.setdefault(match["path"].get("text", ""), []).append(range(first, first + more + 1))
    return spans
