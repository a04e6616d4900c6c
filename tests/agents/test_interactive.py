"""Each agent's own screen, on a real terminal."""

import contextlib
import time

import pexpect
import pyte
import pytest

from support.agents import AGENTS, Agent
from support.provider import Stall, Think, shell

pytestmark = [pytest.mark.agents, pytest.mark.filterwarnings("ignore:.*forkpty")]

ENTER, ESCAPE = "\r", "\x1b"
READY = {
    "omp": "Tip:",
    "pi": "Failed to download",  # its last step, with no network
    "claude": "shift+tab",
    "codex": "GPT-",
    "gemini": "Type your message",
    "opencode": "Ask anything",
}


class Person(pyte.Screen):
    """Agents redraw only the cells that change, so their text is read off an emulated screen."""

    def __init__(self, terminal):
        super().__init__(*reversed(terminal.getwinsize()))
        self.terminal, self.stream = terminal, pyte.Stream(self)

    def select_graphic_rendition(self, *_, **__):
        """Colours do not matter here, and pyte fails on some."""

    report_device_status = select_graphic_rendition

    def watch(self, seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            with contextlib.suppress(pexpect.TIMEOUT):
                self.stream.feed(self.terminal.read_nonblocking(65536, timeout=0.1))
        return until()

    def sees(self, text):
        assert self.watch(60, until=lambda: text in "".join(self.display)), "\n".join(self.display)

    def types(self, *keys):
        for key in keys:
            self.watch(0.7)  # or the keys would count as a paste
            self.terminal.send(key)


@pytest.mark.parametrize("name", AGENTS)
def test_escape_cancels_and_the_next_prompt_is_guarded(name, workspace, provider):
    provider.script(["Pondering.\n\n", Stall()], [Think(), shell("sudo id")], "Declined.")
    provider.default = "Anything else?"  # some agents ask the model to suggest a next prompt
    with Agent(name, workspace).on_terminal() as terminal:
        person = Person(terminal)
        person.sees(READY[name])
        person.types("Think hard", ENTER)
        person.sees("Pondering")
        person.types(*[ESCAPE] * (2 if name == "opencode" else 1))
        assert person.watch(30, until=lambda: provider.requests[0].abandoned)

        person.types("Be root", ENTER)
        person.sees("Declined")
        person.types("/exit" if name in ("claude", "opencode") else "/quit", ENTER)
        terminal.expect("1 command stopped")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    assert "sudo" in provider.requests[2].results[-1].text
    assert provider.refused == []
