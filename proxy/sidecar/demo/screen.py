"""The findings and the receipt, laid out for a terminal."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from sidecar.demo.findings import Finding
from sidecar.demo.model import TASK
from sidecar.demo.stage import Record
from sidecar.display import printable

_MARKS = {"worked": ("✓", "green"), "failed": ("✗", "red"), "rested": ("-", "yellow")}


def introduction() -> RenderableType:
    return Group(
        Text("A small agent works in a temporary folder, through the real proxy."),
        Text("The model is scripted and Jev is a stand-in. The commands really run.\n", "dim"),
        Text.assemble(("Task  ", "bold"), TASK, "\n"),
    )


def finding(found: Finding) -> RenderableType:
    mark, colour = _MARKS[found.outcome]
    evidence = Table.grid(Column(style="dim", width=16), Column(ratio=1, no_wrap=True), expand=True)
    for label, text in found.evidence.items():
        evidence.add_row(label, Text(printable(" ".join(text.split())), "cyan", overflow="ellipsis"))
    heading = Text.assemble((f"{mark} {found.feature:<9}", f"bold {colour}"), found.headline)
    return Group(heading, Padding(evidence, (0, 0, 1, 11)))


def receipt(record: Record) -> RenderableType:
    return Group(
        Panel(Text(printable(record.exit_line)), title="Receipt", title_align="left", border_style="green"),
        Text.assemble(
            "Now with your own agent:  ",
            ("sidecar run -- omp", "bold"),
            ("  (or pi, claude, codex, gemini, opencode)", "dim"),
        ),
    )
