"""Draws demo.svg from a real run of the demo: `uv run docs/demo_svg.py`."""

from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from sidecar.demo import screen, stage
from sidecar.demo.findings import findings

record = stage.play()
console = Console(record=True, width=104)
console.print(screen.introduction(), *map(screen.finding, findings(record)), screen.receipt(record))
# Masked, or secret scanners would take the picture's made-up key for a real one.
picture = console.export_svg(title="sidecar demo", theme=MONOKAI, unique_id="demo")
masked = record.key[:12].ljust(len(record.key), "•")
Path(__file__).with_name("demo.svg").write_text(picture.replace(record.key, masked), encoding="utf-8")
