"""The settings picker: a setting, then its value."""

from collections.abc import Awaitable, Callable

from sidecar import switches
from sidecar.errors import SidecarError
from sidecar.launch.terminal.dialog import BOLD, DIM, Dialog, Line, Option, Page
from sidecar.settings import Settings


async def pick(
    dialog: Dialog, current: Callable[[], Settings], change: Callable[[str, str], Awaitable[str]]
) -> None:
    """`change` gets a key and its new value, and says what it did."""
    dialog.is_wary = False
    keys = list(switches.SUMMARIES)
    outcome = Line("A change is saved, and applies from the next turn.", DIM)
    row: int | None = 0
    while True:
        settings = current()
        options = [
            Option(f"{key:<10} {getattr(settings, key):<13} {switches.SUMMARIES[key]}", [key]) for key in keys
        ]
        if (row := await dialog.choose(Page("settings", [outcome]), options, row)) is None:
            return
        key, now = keys[row], getattr(settings, keys[row])
        values = switches.values(key)
        page = Page(key, [Line(switches.SUMMARIES[key], DIM)])
        selected = values.index(now) if now in values else 0
        chosen = await dialog.choose(page, [Option(value, [value]) for value in values], selected)
        if chosen is not None:
            try:
                outcome = Line(await change(key, values[chosen]), BOLD)
            except SidecarError as error:
                outcome = Line(str(error), BOLD)
