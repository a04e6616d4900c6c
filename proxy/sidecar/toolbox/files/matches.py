"""Showing matches a page at a time, as rows that `edit` can use."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sidecar.display import counted
from sidecar.toolbox.base import MAX_OUTPUT_CHARS
from sidecar.toolbox.files import rows
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.workspace import Workspace

FILES_PER_PAGE = 20
MATCHES_PER_FILE = 20
MATCHES_IN_LONE_FILE = 200
MAX_TAGGED_BYTES = 2 << 20

# Given a page's files and the most matches to show of each: the text, and the line numbers of each match.
type Fetch = Callable[[list[str], int], Mapping[str, tuple[Text, Sequence[range]]]]


def report(workspace: Workspace, counts: Mapping[str, int], fetch: Fetch, skip: int, context: int = 0) -> str:
    """`counts` has the number of matches in each file that has any."""
    if not counts:
        return "No matches."
    most = MATCHES_IN_LONE_FILE if len(counts) == 1 else MATCHES_PER_FILE
    total = f"{counted(sum(counts.values()), 'match')} in {counted(len(counts), 'file')}"
    page = sorted(counts)[skip : skip + FILES_PER_PAGE]
    if not page:
        return f"{total}; skip={skip} is past the last of them"
    found = fetch(page, most)
    sections: list[str] = []
    for name in page:
        if sum(map(len, sections)) > MAX_OUTPUT_CHARS // 2:
            break
        if name not in found:
            sections.append(f"[{workspace.shown(Path(name))}]\nbinary, or changed during the search")
            continue
        text, spans = found[name]
        numbers = rows.around((number for span in spans[:most] for number in span), context, len(text.lines))
        lines = [_header(workspace, Path(name), text), *rows.numbered(workspace, text, numbers)]
        if counts[name] > most:
            lines.append(f"{rows.GAP} {counts[name] - most:,} more in this file")
        sections.append("\n".join(lines))
    seen = skip + len(sections)
    return "\n\n".join([*sections, f"{total}; next page: skip={seen}" if seen < len(counts) else total])


def _header(workspace: Workspace, path: Path, text: Text) -> str:
    if path.stat().st_size > MAX_TAGGED_BYTES:
        return f"[{workspace.shown(path)}]"
    return workspace.header(path, text)
