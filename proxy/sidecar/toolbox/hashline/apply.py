"""Carrying out one section's operations on a file's lines."""

from dataclasses import dataclass

from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.hashline.patch import Operation
from sidecar.toolbox.hashline.registers import Registers

MAX_LINES = 5_000_000  # a paste can be repeated, and its result cut and pasted again


@dataclass(frozen=True, slots=True)
class Located:
    operation: Operation
    span: range


def apply(name: str, text: Text, steps: list[Located], registers: Registers) -> tuple[Text, list[range]]:
    """The new text, and the line numbers of what each step put there."""
    _capture(text, steps, registers)
    lines: list[str] = []
    added: list[range] = []
    done = 0
    covering: Operation | None = None
    # The sort is stable, so inserts at one gap keep their order. They go before a range that starts there.
    for step in sorted(steps, key=lambda step: (step.span.start, bool(step.span))):
        operation, span = step.operation, step.span
        if covering and span.start < done and (span or not covering.cuts):
            raise ToolError(f"`{operation.written}` overlaps `{covering.written}`")
        lines += text.lines[done : span.start]
        new = text.fitted(
            [] if operation.cuts else operation.body or registers.paste(operation.register), name
        )
        added.append(range(len(lines) + 1, len(lines) + len(new) + 1))
        lines += new
        if len(lines) > MAX_LINES:
            raise ToolError(f"{name} would have more than {MAX_LINES:,} lines")
        done = max(done, span.stop)
        covering = operation if span else covering
    return text.with_lines(lines + text.lines[done:]), added


def _capture(text: Text, steps: list[Located], registers: Registers) -> None:
    cut: set[str] = set()
    pasted: set[str] = set()
    for step in steps:
        operation = step.operation
        if operation.cuts:
            if operation.register in cut & pasted:
                raise ToolError(
                    f"`{operation.written}`: a section's cuts all come before its pastes, so this one would "
                    "overwrite lines that are yet to be pasted; give each cut its own @name"
                )
            registers.cut(operation.register, text, step.span)
            cut.add(operation.register)
        elif operation.body is None:
            pasted.add(operation.register)
