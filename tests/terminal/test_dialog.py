"""The timing of a question, on a clock that the test moves."""

import pytest
import trio

from sidecar.launch.terminal import console as console_module
from sidecar.launch.terminal import tty
from sidecar.launch.terminal.console import Console
from sidecar.launch.terminal.person import TerminalPerson
from sidecar.launch.terminal.screen import Screen


class Seat:
    def __init__(self, console):
        self.console, self.person = console, TerminalPerson(console, {})
        self.keyboard, self.keys = trio.open_memory_channel(100)
        self.shown = self.agent_got = b""

    async def listen(self):
        async for data, _ in self.console.typed():
            self.agent_got += data

    async def play(self, steps):
        """A number is a pause, and a text is typed."""
        for step in steps:
            await (self.keyboard.send(step.encode()) if isinstance(step, str) else trio.sleep(step))

    async def approve(self, *steps, action="rm -rf build", agent_waits=90):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.play, [0.01, *steps])
            answer = "hung up"
            with trio.move_on_after(agent_waits):
                answer = await self.person.approve(action, "It deletes files.")
            nursery.cancel_scope.cancel()
        return answer


@pytest.fixture
async def seat(monkeypatch, nursery):
    seat = Seat(Console(Screen()))
    monkeypatch.setattr(console_module, "_read_keyboard", seat.keys.receive)
    monkeypatch.setattr(tty, "show", lambda data: setattr(seat, "shown", seat.shown + data))
    monkeypatch.setattr(tty, "size", lambda: (24, 80))
    monkeypatch.setattr(tty, "in_foreground", lambda: True)
    nursery.start_soon(seat.listen)
    return seat


@pytest.mark.parametrize(
    ("keys", "answer"),
    [
        ("1\r", "once"),
        ("yes\r", "once"),
        ("\x1b[B\r", "once"),
        ("2\r", "run"),
        ("12\r", "run"),
        ("r\r", "run"),
        ("no\r", "no"),
        ("\x1b[A\r", "no"),
        ("\x1b", "no"),
        ("\x03", "no"),
    ],
)
async def test_a_choice_and_enter(seat, autojump_clock, keys, answer):
    assert await seat.approve(1.1, keys) == answer
    assert trio.current_time() < 2
    assert seat.agent_got == b""


@pytest.mark.parametrize(
    "steps",
    [
        ["y\r"],
        [0.8, "a", 0.8, "b", 0.8, "y", 0.8, "\r"],
        [2, "\r"],
        [2, "y"],
        [2, "yes please\r"],
        [2, "try 1\r"],
        [2, "\x1b[200~y\r\x1b[201~"],
        [2, "\x1b[200~1\x1b[201~", 2, "\r"],
    ],
)
async def test_someone_who_was_typing_answers_nothing(seat, autojump_clock, steps):
    assert await seat.approve(*steps, agent_waits=10) == "hung up"
    assert not seat.console.is_unattended


async def test_a_question_notifies_and_waits_for_an_absent_person(seat, autojump_clock):
    assert await seat.approve(400, "1\r", agent_waits=500) == "once"
    assert seat.shown.count(b"\x1b]9;sidecar: your agent is waiting for an answer\x07\x07") == 1


async def test_once_the_agent_has_given_up_nothing_is_asked_until_a_key_is_pressed(seat, autojump_clock):
    await seat.approve()
    seat.shown, before = b"", trio.current_time()
    assert await seat.approve() is None
    assert (seat.shown, trio.current_time()) == (b"", before)
    await seat.play(["\x1b[I", 0.1])  # the window got the focus
    assert await seat.approve(1.1, "1\r") is None
    await seat.play(["x", 0.1])
    assert await seat.approve(1.1, "1\r") == "once"


async def test_an_answer_does_not_spill_into_the_next_question(seat, autojump_clock, nursery):
    nursery.start_soon(seat.person.approve, "first", "")
    await trio.sleep(0.1)
    assert await seat.approve(1.1, "1\r", 0.1, "1\r") == "hung up"


async def test_control_characters_are_shown(seat, autojump_clock):
    await seat.approve(1.1, "3\r", action="rm x\r\x1b[2Kls \x9b\u202e\ud83d")
    assert rb"rm x\r\x1b[2Kls \x9b\u202e\ud83d" in seat.shown


async def test_a_long_command_says_so_and_scrolls(seat, autojump_clock):
    await seat.approve(1.1, "\x1b[6~" * 9, 0.5, "3\r", action="ls" + "\n" * 50 + "rm the-rest")
    first_page, _, later = seat.shown.partition(b"PgDn")
    assert b"the-rest" not in first_page
    assert b"the-rest" in later


async def test_the_agents_output_waits_for_the_dialog(seat, autojump_clock, nursery):
    async def write():
        await trio.sleep(0.5)
        await seat.console.show(b"from the agent")

    nursery.start_soon(write)
    await seat.approve(1.1, "1\r")
    assert seat.shown.index(b"\x1b[?1049l") < seat.shown.index(b"from the agent")


async def test_a_paste_in_progress_reaches_the_agent_whole(seat, autojump_clock):
    await seat.play(["\x1b[200~one", 0.01])
    await seat.approve(0.3, "two\x1b[201~", 2, "3\r")
    assert seat.agent_got == b"\x1b[200~onetwo\x1b[201~"
