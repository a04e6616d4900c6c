"""A conversation's story as lines for a terminal. Nothing that was said can be taken for a control code."""

import itertools
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells, set_cell_size

from sidecar.display import counted, printable, without_terminal_codes
from sidecar.reports.story import Block, Telling, aligned

type Line = list[tuple[str, str]]  # texts, each with its style

LINES_SHOWN = 6  # of a long text, unless all is asked for
_NARROWEST_FOR_COLUMNS = 76
_TONES = {"": "dim", "good": "green", "warning": "yellow", "bad": "red"}
_LOOKS = {  # the mark before a label, and the style of both
    "prompt": ("", "bold cyan"),
    "reply": ("", "bold"),
    "context": ("  ", "dim"),
    "call": ("  → ", "bold blue"),
    "result": ("  ← ", ""),
    "added": ("  + ", "magenta"),
}


def lines_of(telling: Telling, width: int, *, whole: bool = False) -> Iterator[Line]:
    width = max(width, 40)
    yield [(_fitted(_safe(telling.conversation.title), width), "bold")]
    for name, text in telling.facts():
        for at, line in enumerate(_wrapped(text, width - 11)):
            yield [(("" if at else name).ljust(11), "dim"), (line, "")]
    for block in telling.blocks():
        yield from _lines(block, width, None if whole else LINES_SHOWN)


def _lines(block: Block, width: int, most: int | None) -> Iterator[Line]:
    label, remark, tone = _safe(block.label), _safe(block.remark), _TONES[block.tone]
    if block.kind == "request":
        yield []
        yield [(f"── {_fitted(label, width - 4)} ".ljust(width, "─"), "dim")]
        yield from ([(f"   {line}", tone)] for line in _wrapped(remark, width - 3) if remark)
        return
    if block.kind == "event":
        said = f"{label}: {block.text}" if block.text else label
        for at, line in enumerate(_wrapped(said, width - 4)):
            yield [(("    " if at else "  ! ") + line, tone)]
        return
    mark, style = _LOOKS[block.kind]
    yield from [[]] * (block.kind == "prompt")
    room = max(width - len(mark) - len(remark) - 2, 12)
    remark = _fitted(remark, width - len(mark) - min(room, cell_len(label)) - 2) if remark else ""
    yield [(mark + _fitted(label, room), style), (f"  {remark}" * bool(remark), tone)]
    if block.kind in ("prompt", "reply"):
        style = "dim strike" if block.tone == "bad" else ""
        yield from ([("  ", ""), (line, style)] for line in _wrapped(block.text.strip(), width - 2))
    elif block.original is not None:
        yield from _side_by_side(block.original, block.text, width - 4, most)
    elif block.text and (block.kind != "context" or not most):
        is_prose = block.kind == "added"
        lines = _wrapped(block.text, width - 6) if is_prose else block.text.rstrip().split("\n")
        for text, look in _shown(lines, width - 6, most, "" if is_prose else "dim"):
            yield [("    │ ", "dim"), (text, look)]


def _side_by_side(original: str, sent: str, width: int, most: int | None) -> Iterator[Line]:
    """In a narrow terminal they are one under the other, as in a diff."""
    half, rows = (width - 5) // 2, aligned(original.rstrip(), sent.rstrip())
    if width < _NARROWEST_FOR_COLUMNS:
        for old, new in rows:
            sides = [("│", old, "dim")] if old == new else [("-", old, "red"), ("+", new, "green")]
            for mark, lines, style in sides:
                yield from (
                    [(f"    {mark} {text}", look)] for text, look in _shown(lines, width - 2, most, style)
                )
        return
    yield [
        ("    │ ", "dim"),
        ("Original".ljust(half), "bold"),
        (" │ ", "dim"),
        ("What the model got", "bold"),
    ]
    for old, new in rows:
        left = _shown(old, half, most, "dim" if old == new else "red")
        right = _shown(new, half, most, "dim" if old == new else "green", wraps=old != new)
        for (text, style), other in itertools.zip_longest(left, right, fillvalue=("", "")):
            yield [("    │ ", "dim"), (set_cell_size(text, half), style), (" │ ", "dim"), other]


def _shown(
    lines: list[str], width: int, most: int | None, style: str, *, wraps: bool = False
) -> Iterator[tuple[str, str]]:
    """With `most`, the middle of a long text and the ends of long lines are left out."""
    if most and len(lines) > most + 1:
        yield from _shown(lines[: most - 2], width, most, style)
        yield f"… {counted(len(lines) - most, 'more line')}", "dim italic"
        lines = lines[-2:]
    for line in lines:
        if most and not (wraps and len(line) < 4 * width):
            yield _fitted(_safe(line[: 8 * width]), width), style
        else:
            yield from ((piece, style) for piece in chop_cells(_safe(line), width) or [""])


def _wrapped(text: str, width: int) -> list[str]:
    lines = []
    for line in map(_safe, text.split("\n")):
        for piece in textwrap.wrap(line, width, break_on_hyphens=False) if len(line) > width else [line]:
            lines += [piece] if piece.isascii() else chop_cells(piece, width)
    return lines


def _fitted(line: str, width: int) -> str:
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def _safe(line: str) -> str:
    return printable(without_terminal_codes(line).removesuffix("\r").expandtabs(4))
