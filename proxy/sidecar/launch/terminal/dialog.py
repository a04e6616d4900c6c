"""Menus and prompts on the alternate screen. Every text is shown, never obeyed.

A question can appear while the person is typing to the agent. So it takes no key until a second has passed
with none, and any key that is no part of an answer starts that second again.
"""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import trio

from sidecar.display import printable
from sidecar.launch.terminal import tty
from sidecar.launch.terminal.keys import Key

QUIET_SECONDS = 1.0
PATIENCE_SECONDS = 60.0
PLAIN, BOLD, DIM, SELECTED = "", "1", "2", "7"
_REDRAW_SECONDS = 0.25
_FRAME_ROWS = 5  # the heading, the hint and three gaps
_LEAST_BODY_ROWS = 2
_CANCEL = (Key("escape"), Key("ctrl-c"))


class Line(NamedTuple):
    text: str = ""
    style: str = PLAIN


class Page(NamedTuple):
    heading: str
    body: Sequence[Line] = ()


class Option(NamedTuple):
    label: str
    words: Sequence[str] = ()  # typing the start of one selects it, as typing its number does


class Dialog:
    """A question waits for its answer. A menu raises TimeoutError when it has been left alone."""

    def __init__(self, *, is_question: bool) -> None:
        self.is_wary = True
        self._is_question = is_question
        self._pressed, self._keys = trio.open_memory_channel[Key](math.inf)
        self._last_key = trio.current_time()
        self._is_armed = False
        self._scrolled = 0
        self._wrapped: tuple[Page | None, int, list[Line]] = None, 0, []
        self._shown = b""

    @property
    def is_left_alone(self) -> bool:
        return trio.current_time() >= self._last_key + PATIENCE_SECONDS

    def press(self, keys: list[Key]) -> None:
        for key in keys:
            self._pressed.send_nowait(key)

    async def choose(self, page: Page, options: Sequence[Option], selected: int | None = None) -> int | None:
        """The index of the option that was selected and then confirmed; None for Esc."""
        typed = ""
        self._scrolled = 0
        while True:
            menu = [
                Line(
                    f"{'>' if index == selected else ' '} {index + 1:>2}  {option.label} ",
                    SELECTED * (index == selected),
                )
                for index, option in enumerate(options)
            ]
            key = await self._key(
                page, menu, "Arrows or a number, then Enter. Esc closes.", focus=selected or 0
            )
            if key in _CANCEL:
                return None
            if key == Key("enter") and selected is not None:
                return selected
            if key in (Key("up"), Key("down")):
                step = 1 if key.name == "down" else -1
                selected = ((min(-step, 0) if selected is None else selected) + step) % len(options)
                typed = ""
                continue
            typed = typed[:-1] if key == Key("backspace") else typed + key.name.lower()
            found = _matching(options, typed) if typed and not key.is_pasted else None
            if found is None and key.name.isdecimal() and not key.is_pasted:
                found = _matching(options, typed := key.name)
            if found is None:
                typed = ""
                self._is_armed = False
            if found is not None or self.is_wary:
                selected = found

    async def read_line(self, page: Page, prompt: str, *, secret: bool = False) -> str | None:
        """None for Esc."""
        typed = ""
        self._scrolled = 0
        while True:
            entry = Line(f"{prompt}{'' if secret else typed}_", BOLD)
            key = await self._key(page, [entry], "Type, then Enter. Esc closes.")
            if key in _CANCEL:
                return None
            if key.text:
                typed += key.text.replace("\r", "\n").strip("\n")
            elif key.name == "enter":
                return typed
            elif key.name == "backspace":
                typed = typed[:-1]
            elif key.name == "ctrl-u":
                typed = ""

    def was_interrupted(self) -> bool:
        """Whether Ctrl-C has been pressed. Other keys that are waiting are dropped."""
        with contextlib.suppress(trio.WouldBlock):
            while self._keys.receive_nowait() != Key("ctrl-c"):
                pass
            return True
        return False

    async def _key(self, page: Page, controls: list[Line], hint: str, focus: int = 0) -> Key:
        while True:
            now = trio.current_time()
            quiet_at = self._last_key + QUIET_SECONDS
            self._is_armed = self._is_armed or not self.is_wary or now >= quiet_at
            if self.is_left_alone and not self._is_question:
                raise TimeoutError
            status = hint if self._is_armed else "Keys are ignored until you pause for a second."
            self.draw(page, controls, status, focus)
            with trio.move_on_at(now + _REDRAW_SECONDS if self._is_armed else quiet_at):
                key = await self._keys.receive()
                self._last_key = trio.current_time()
                if key in (Key("page-up"), Key("page-down")):
                    self._scrolled += (1 if key.name == "page-down" else -1) * max(tty.size()[0] // 3, 1)
                elif self._is_armed or key == Key("ctrl-c"):
                    return key

    def draw(self, page: Page, controls: list[Line], hint: str, focus: int = 0) -> None:
        """The controls get the room that they need, and the body scrolls in what is left."""
        rows, columns = tty.size()
        if self._wrapped[0] is not page or self._wrapped[1] != columns:
            self._wrapped = page, columns, _wrap(page.body, columns)
        body = self._wrapped[2]
        room = max(rows - _FRAME_ROWS - min(len(body), _LEAST_BODY_ROWS), 1)
        through_focus = len(_wrap(controls[: focus + 1], columns))
        controls = _wrap(controls, columns)[max(through_focus - room, 0) :][:room]
        lines = [
            *_wrap([Line(f"sidecar: {page.heading}", BOLD)], columns)[:1],
            Line(),
            *self._visible(body, rows - _FRAME_ROWS - len(controls), columns),
            Line(),
            *controls,
            Line(),
            *_wrap([Line(hint, DIM)], columns)[:1],
        ]
        frame = "\r\n".join(f"\x1b[K \x1b[{line.style}m{line.text}\x1b[m" for line in lines[:rows])
        if (shown := f"\x1b[H{frame}\x1b[J".encode()) != self._shown:
            tty.show(shown)
            self._shown = shown

    def _visible(self, body: list[Line], room: int, columns: int) -> list[Line]:
        if len(body) <= room:
            return body
        room = max(room - 1, 1)
        self._scrolled = min(max(self._scrolled, 0), len(body) - room)
        end = self._scrolled + room
        more = Line(f"Lines {self._scrolled + 1}-{end} of {len(body)}: PgDn and PgUp show the rest", SELECTED)
        return [*body[self._scrolled : end], *_wrap([more], columns)[:1]]


def _matching(options: Sequence[Option], typed: str) -> int | None:
    if typed.isdecimal() and 0 < int(typed) <= len(options):
        return int(typed) - 1
    starts = (any(word.startswith(typed) for word in option.words) for option in options)
    return next((index for index, is_match in enumerate(starts) if is_match), None)


def _wrap(lines: Sequence[Line], columns: int) -> list[Line]:
    from rich.cells import chop_cells

    width = max(columns - 2, 2)
    up_to_a_space = re.compile(f".{{1,{width}}}(?:(?<= )|$)|.{{{width}}}")  # no character is dropped
    return [
        Line(row, line.style)
        for line in lines
        for text in printable(line.text, keep="\n").split("\n")
        for words in up_to_a_space.findall(text) or [""]
        for row in chop_cells(words, width) or [""]
    ]
