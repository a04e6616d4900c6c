"""Which lines of the live file an operation means."""

import functools
from pathlib import Path

from sidecar.display import counted
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.hashline.blocks import Blocks
from sidecar.toolbox.hashline.drift import Drift
from sidecar.toolbox.hashline.patch import Operation


class Stale(Exception):
    """The operation's lines have changed since the tag was given, or cannot be told from others."""


class Locator:
    def __init__(self, path: Path, text: Text, drift: Drift | None) -> None:
        """`drift` leads from the tagged version to `text`; None if they are the same."""
        self._path = path
        self._text = text
        self._drift = drift
        self._blocks = Blocks(path, text.lines)
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def span(self, operation: Operation) -> range:
        """The positions to replace, from 0. An insert gets an empty range."""
        if operation.place in ("start", "end"):
            gap = 0 if operation.place == "start" else len(self._text.lines)
            return range(gap, gap)
        total = len(self._drift.old if self._drift else self._text.lines)
        if operation.last > total:
            raise ToolError(f"`{operation.written}`: {self._path.name} has only {counted(total, 'line')}")
        lines = self._block(operation) if operation.is_block else self._now(operation, operation.last)
        gap = lines.start if operation.place == "before" else lines.stop
        return lines if operation.place == "over" else range(gap, gap)

    def _now(self, operation: Operation, last: int) -> range:
        lines = range(operation.first - 1, last)
        moved = self._drift.follow(lines) if self._drift else lines
        if moved is None:
            raise Stale(operation.written)
        return moved

    def _block(self, operation: Operation) -> range:
        if self._drift:
            lines = self._now(operation, self._old_block_end(operation))
            if self._blocks.end(lines.start + 1) != lines.stop:
                raise Stale(operation.written)
        else:
            lines = range(operation.first - 1, self._blocks.end(operation.first))
        if len(lines) > 1:
            self.notes.append(f"block {operation.first}* is lines {lines.start + 1}-{lines.stop}")
        elif operation.place == "after":
            self.warnings.append(
                f"no block starts at line {operation.first}, so the text went after that line"
            )
        else:
            raise ToolError(f"`{operation.written}`: no block of several lines starts there; use A or A.=B")
        return lines

    @functools.cached_property
    def _old_lines(self) -> list[str | None]:
        """The tagged version, as far as the live file still holds its lines."""
        assert self._drift
        known = dict(zip(self._drift.new, self._text.lines, strict=True))
        return [known.get(digest) for digest in self._drift.old]

    @functools.cached_property
    def _old_blocks(self) -> Blocks:
        return Blocks(self._path, [line or "" for line in self._old_lines])

    def _old_block_end(self, operation: Operation) -> int:
        last = self._old_blocks.end(operation.first)
        following = next((line for line in self._old_lines[last:] if line is None or line.strip()), "")
        if following is None:  # a line that is gone may have belonged to the block
            raise Stale(operation.written)
        return last
