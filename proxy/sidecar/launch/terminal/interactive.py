"""The agent's terminal under `sidecar run`: the pump, with the hotkey, the window title and the person."""

import contextlib
import math
from collections.abc import Container, Mapping
from pathlib import Path

import trio

from sidecar import settings, switches
from sidecar.display import printable
from sidecar.errors import SettingsError
from sidecar.launch.link import Link, State
from sidecar.launch.terminal import picker, tty
from sidecar.launch.terminal.keys import Key
from sidecar.launch.terminal.person import TerminalPerson
from sidecar.launch.terminal.process import InPty
from sidecar.launch.terminal.pump import Pump
from sidecar.shell.seam import Seam

_NOTICE_SECONDS = 15  # and then until a key shows that someone is there
_OWN_COMMAND = "!"  # how a line starts that the agent runs for the person
_NO_TITLE_BAR = ("dumb", "linux")
_SAVE_TITLE, _RESTORE_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"
_MAX_NOTICE_CHARS = 80
_MAX_NOTIFICATION_CHARS = 240


class Interactive(Pump):
    def __init__(
        self, agent: InPty, env: Mapping[str, str], project: Path | None, private_folder: Path
    ) -> None:
        super().__init__(agent, self._retitle)
        self._env = env
        self._project = project
        self._seam = Seam(private_folder)
        self._hotkey_pressed = trio.Event()
        self.link = Link(TerminalPerson(self.console, env))
        self._settings = settings.Settings()
        self._reload()
        self._status = self._agents_title = self._first_key = self._notice = ""
        self._notice_until = -math.inf
        self._has_title = False

    async def attend(self) -> int:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._offer_picker)
            if self._env.get("TERM") not in _NO_TITLE_BAR:
                nursery.start_soon(self._keep_title)
            returncode = await super().attend()
            nursery.cancel_scope.cancel()
        return returncode

    async def on_keys(self, data: bytes, keys: list[Key]) -> None:
        if keys == [Key(self._settings.hotkey)]:
            self._hotkey_pressed.set()
            return
        for key in keys:
            self._follow_line(key)
        if keys and self._notice and trio.current_time() > self._notice_until:
            self._notice = ""
            self.link.announce_change()
        await super().on_keys(data, keys)

    def _follow_line(self, key: Key) -> None:
        """Enter starts the person's own command, unless it may be approving one of the model's."""
        if key != Key("enter"):
            self._first_key = self._first_key or key.text[:1]
            return
        if self._first_key == _OWN_COMMAND or not self._seam.is_models_turn():
            self._seam.give_turn("person")
        self._first_key = ""

    async def _offer_picker(self) -> None:
        while True:
            await self._hotkey_pressed.wait()
            await self.console.converse(lambda dialog: picker.pick(dialog, self._reload, self._change))
            self._hotkey_pressed = trio.Event()

    def _reload(self) -> settings.Settings:
        with contextlib.suppress(SettingsError):  # the proxy reports a broken file
            self._settings = settings.load(self._env, self._project, self.link.state.overrides).settings
        return self._settings

    async def _change(self, key: str, value: str) -> str:
        switches.save(key, value)
        if getattr(self._reload(), key) != value:  # something outranks the file
            await self.link.override(key, value)
        self._seam.publish(self._reload())
        self.link.announce_change()
        return f"{key} is now {value}."

    async def _keep_title(self) -> None:
        while True:
            changed, state, current = self.link.next_change, self.link.state, self._reload()
            for notice in self.link.take_notices():
                self._notice, self._notice_until = notice, trio.current_time() + _NOTICE_SECONDS
                if tty.in_foreground():
                    await self.console.interject(_notification(notice))
            resting = {
                *switches.resting(self._env, current),
                *(() if state.tally.get("memories") else ["memory"]),
            }
            self._status = status_text(current, resting, state, self._notice)
            self._seam.publish_cell(self._status)
            if (self._status or self._has_title) and tty.in_foreground():
                await self.console.interject(self._title())
            await changed.wait()

    def _retitle(self, agents_title: str) -> bytes:
        self._agents_title = agents_title
        return self._title()

    def _title(self) -> bytes:
        """The first one saves the person's own title."""
        saving = _SAVE_TITLE if self._status and not self._has_title else b""
        self._has_title |= bool(saving)
        return saving + _title_sequence(self._status, self._agents_title or self.link.state.title)

    def on_terminal_taken(self) -> None:
        self.link.announce_change()

    def on_terminal_left(self) -> None:
        if self._has_title:
            self._has_title = False
            tty.show(_RESTORE_TITLE)


def status_text(current: settings.Settings, resting: Container[str], state: State, notice: str = "") -> str:
    stopped = state.tally.get("stopped")
    said = notice and f"! {notice[:_MAX_NOTICE_CHARS]}"
    return switches.status_cell(current, resting, f"{stopped} stopped" * bool(stopped), state.verdict, said)


def _title_sequence(*parts: str) -> bytes:
    return f"\x1b]0;{printable(' '.join(filter(None, parts)))}\x07".encode()


def _notification(notice: str) -> bytes:
    """A desktop notification where the terminal knows OSC 9, and the bell. Neither touches the screen."""
    return f"\x1b]9;sidecar: {printable(notice)[:_MAX_NOTIFICATION_CHARS]}\x07\x07".encode()
