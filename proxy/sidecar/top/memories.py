"""The page on which local memories are read, edited and forgotten."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, TextArea

from sidecar import redaction, settings
from sidecar.display import printable
from sidecar.errors import SidecarError
from sidecar.ledger import memories
from sidecar.ledger.memories import Memory
from sidecar.ledger.store import Ledger

_NONE = "No memories yet. With `sidecar set memory local`, each compaction summary is kept."


class Memories(Screen[None]):
    DEFAULT_CSS = """
    Memories DataTable { height: 2fr; }
    Memories TextArea { height: 3fr; border: round $panel; &:focus { border: round $primary; } }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q", "back", "Back"),
        ("e", "edit", "Edit"),
        ("ctrl+s", "save", "Save"),
        ("f", "forget", "Forget"),
        Binding("y", "confirm", "Yes, forget it"),
    ]

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        self._memories: list[Memory] = []
        self._mode = "reading"  # or editing, or forgetting
        self._table = DataTable[Text](cursor_type="row")
        self._text = TextArea(read_only=True, show_cursor=False, highlight_cursor_line=False)

    def compose(self) -> ComposeResult:
        self._table.border_title = "Memories"
        yield from (self._table, self._text, Footer())

    def on_mount(self) -> None:
        self._table.add_columns("day", "project", "memory")
        self._change(lambda: None)

    def on_data_table_row_highlighted(self) -> None:
        self._enter("reading")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        mode = {"edit": "reading", "forget": "reading", "save": "editing", "confirm": "forgetting"}.get(
            action
        )
        return mode is None or (mode == self._mode and bool(self._memories))

    def action_back(self) -> None:
        if self._mode == "reading":
            self.dismiss()
        else:
            self._enter("reading")

    def action_edit(self) -> None:
        self._enter("editing")

    def action_forget(self) -> None:
        self._enter("forgetting")

    def action_confirm(self) -> None:
        self._change(lambda: memories.forget(self._ledger, [self._selected.id]))

    def action_save(self) -> None:
        def save() -> None:
            project = Path(self._selected.project)
            redact = redaction.redactor(os.environ, project, settings.load(os.environ, project).settings)
            memories.rewrite(self._ledger, self._selected, redact(self._text.text))

        self._change(save)

    @property
    def _selected(self) -> Memory:
        return self._memories[self._table.cursor_row]

    def _change(self, change: Callable[[], None]) -> None:
        """If it fails, what was typed stays on the screen."""
        try:
            change()
            self._memories = memories.latest(self._ledger, None)
        except SidecarError as error:
            self.notify(printable(str(error)), severity="error", markup=False)
            return
        row = self._table.cursor_row
        self._table.clear()
        for memory in self._memories:
            day, start = (
                time.strftime("%Y-%m-%d", time.localtime(memory.at)),
                " ".join(memory.text[:200].split()),
            )
            self._table.add_row(*(Text(printable(cell)) for cell in (day, Path(memory.project).name, start)))
        self._table.move_cursor(row=min(row, len(self._memories) - 1))
        self._enter("reading")

    def _enter(self, mode: str) -> None:
        self._mode, is_editing = mode, mode == "editing"
        self._text.text = printable(self._selected.text, keep="\n\t") if self._memories else _NONE
        self._text.read_only, self._text.show_cursor = not is_editing, is_editing
        self._text.border_title = {"editing": "Editing", "forgetting": "Forget this memory? Press y"}.get(
            mode
        )
        self._table.disabled = is_editing
        (self._text if is_editing else self._table).focus()
        self.refresh_bindings()
