"""The page of the live view that tells one conversation's story."""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.geometry import Size
from textual.screen import Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Footer

from sidecar.reports.story import Telling
from sidecar.reports.story_text import Line, lines_of


class _Lines(ScrollView, can_focus=True):
    """Only those in sight are drawn."""

    def __init__(self, telling: Telling) -> None:
        super().__init__()
        self._telling = telling
        self._lines: list[Line] = []
        self.is_whole = False

    def on_resize(self) -> None:
        self._lines = list(lines_of(self._telling, self.size.width - 2, whole=self.is_whole))
        self.virtual_size = Size(self.size.width - 2, len(self._lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        at, theme = self.scroll_offset.y + y, self.app.current_theme
        colours = {
            "red": theme.error,
            "green": theme.success,
            "yellow": theme.warning,
            "magenta": theme.accent,
        }
        colours |= {"cyan": theme.primary, "blue": theme.primary, "dim": theme.secondary}

        def themed(style: str) -> Style:
            return self.rich_style + Style.parse(
                " ".join(colours.get(word) or word for word in style.split())
            )

        line = self._lines[at] if at < len(self._lines) else []
        strip = Strip(Segment(text, themed(style)) for text, style in line)
        return strip.adjust_cell_length(self.size.width, self.rich_style)


class StoryPage(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("q,escape", "dismiss", "Back"), ("f", "unfold", "Full texts")]

    def __init__(self, telling: Telling) -> None:
        super().__init__()
        self._lines = _Lines(telling)

    def compose(self) -> ComposeResult:
        yield self._lines
        yield Footer()

    def action_unfold(self) -> None:
        self._lines.is_whole = not self._lines.is_whole
        self._lines.on_resize()
