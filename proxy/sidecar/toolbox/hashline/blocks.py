"""Where the block that starts on a line ends."""

import bisect
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.toolbox.files import syntax_trees

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
# Quotes are bounded so that a line of unmatched ones stays linear.
_TOKENS = re.compile(r""""(?:\\.|[^"\\]){0,500}+"|'(?:\\.|[^'\\]){0,500}+'|(?:^|\s)(?://|# ).*|([][(){}])""")
# These nodes are rows of siblings: they start on the first one's line, and hold all the others too.
_SEQUENCES = re.compile(
    r"block|block_(?:node|mapping|sequence)|document|statements|statement_list|body_statement|declarations"
    r"|import_list|imports|alternatives|indented_(?:block|cases)|ERROR"
)


class Blocks:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self._path = path
        self._lines = lines

    def end(self, first: int) -> int:
        """The number of the block's last line: `first` itself if no block starts there."""
        if not self._lines[first - 1].strip():
            return first
        last = self._by_heading(first) or self._by_syntax(first) or self._by_layout(first)
        while not self._lines[last - 1].strip():
            last -= 1
        return last

    def _by_heading(self, first: int) -> int | None:
        if first not in self._headings:
            return None
        rank = self._headings[first]
        peers = (number for number, other in self._headings.items() if number > first and other <= rank)
        return next(peers, len(self._lines) + 1) - 1

    @functools.cached_property
    def _headings(self) -> dict[int, int]:
        """The rank of each Markdown heading, by line number."""
        ranks: dict[int, int] = {}
        open_fence = None
        is_markdown = self._path.suffix.lower() in (".md", ".markdown", ".mdx")
        for number, line in enumerate(self._lines if is_markdown else (), 1):
            if open_fence:
                open_fence = None if line.strip().startswith(open_fence) else open_fence
            elif fence := _FENCE.match(line):
                open_fence = fence[1]
            elif heading := _HEADING.match(line):
                ranks[number] = len(heading[1])
        return ranks

    @functools.cached_property
    def _top_nodes(self) -> list["SgNode"]:
        language, source = syntax_trees.language_of(self._path), "\n".join(self._lines)
        if not language or len(source) > syntax_trees.MAX_PARSED_BYTES:
            return []
        return syntax_trees.parse(source, language).named_children()

    def _by_syntax(self, first: int) -> int | None:
        last = first
        pending = _on_line(self._top_nodes, first)
        while pending:
            node = pending.pop()
            lines = syntax_trees.lines_of(node)
            is_sequence = _SEQUENCES.fullmatch(node.kind()) and not node.text().startswith("{")
            if lines.start == first and not is_sequence:
                last = max(last, lines[-1])
            else:
                pending += _on_line(node.named_children(), first)
        return last if last > first else None

    def _by_layout(self, first: int) -> int:
        """To the close of the line's brackets; if it has none, or a colon follows, by indentation."""
        last = self._closing_line(first)
        if last > first and not self._lines[last - 1].rstrip().endswith(":"):
            return last
        depth = _indentation(self._lines[first - 1])
        while last < len(self._lines) and (
            not self._lines[last].strip() or _indentation(self._lines[last]) > depth
        ):
            last += 1
        return last

    def _closing_line(self, first: int) -> int:
        depth = 0
        for number in range(first, len(self._lines) + 1):
            for bracket in filter(None, _TOKENS.findall(self._lines[number - 1])):
                depth = depth + 1 if bracket in "([{" else max(depth - 1, 0)
            if not depth:
                return number
        return first


def _on_line(siblings: list["SgNode"], number: int) -> list["SgNode"]:
    start = bisect.bisect_left(siblings, number, key=lambda node: syntax_trees.lines_of(node)[-1])
    stop = bisect.bisect_right(siblings, number, key=lambda node: syntax_trees.lines_of(node)[0])
    return siblings[start:stop]


def _indentation(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))
