"""Spend and savings as two rows of columns, each to its own scale."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text
from textual.widget import Widget

from sidecar.reports.words import dollars

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_LOSS = "▒"  # a negative saving, which must stand out without colour too
_MARGIN = 8
_WIDEST_STEP = 4


class Point(NamedTuple):
    label: str
    spent: float
    saved: float


class Plot(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._points: list[Point] = []

    def show(self, points: list[Point]) -> None:
        """The oldest first. As many of the newest are drawn as there is room for."""
        self._points = points
        self.refresh()

    def render(self) -> Text:
        theme, room = self.app.current_theme, self.size.width - _MARGIN
        muted, points = theme.secondary or "", self._points[-max(room // 2, 1) :]
        if not any(point.spent for point in points):
            return Text("Nothing with a known price yet.", muted)
        step, height = max(2, min(room // len(points), _WIDEST_STEP)), self.size.height - 1
        first, last = points[0].label, points[-1].label
        labels = (
            first + last.rjust(step * len(points) - len(first) - 1)
            if step * len(points) > 2 * len(first) + 1
            else first
        )
        return Text("\n").join(
            [
                *self._rows(
                    "spent", [each.spent for each in points], height - height // 2, step, theme.primary
                ),
                *self._rows("saved", [each.saved for each in points], height // 2, step, theme.success),
                Text(" " * _MARGIN + labels, muted),
            ]
        )

    def _rows(
        self, name: str, amounts: list[float], height: int, step: int, colour: str | None
    ) -> Iterator[Text]:
        theme, highest = self.app.current_theme, max(map(abs, amounts))
        for row in reversed(range(height)):
            axis = name if row == 0 else dollars(highest) if row == height - 1 else ""
            line = Text.assemble((f"{axis:>{_MARGIN - 1}} ", theme.secondary or ""))
            for amount in amounts:
                eighths = round(8 * (abs(amount) / (highest or 1) * height - row))
                cell = _EIGHTHS[max(row == 0 and amount != 0, min(eighths, 8))]
                cell = _LOSS if amount < 0 and cell != " " else cell
                line.append(cell * (step - 1) + " ", theme.error if amount < 0 else colour)
            yield line
