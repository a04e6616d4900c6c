"""The link between the proxy and a terminal: JSON lines over a byte stream.

    to the proxy      register {...}   first, from a launcher; so the keys in it touch no disk
                      resume STATE     what an earlier proxy of this run had reported
                      overrides {...}  the settings changed for this run
                      answer ID VALUE
                      go on            the agent has outlived its run's ending, in a terminal
                      goodbye          the agent has ended
    to the terminal   state STATE      after each change, and after goodbye
                      ask ID METHOD ARGUMENTS, cancel ID      a method of `Person`
                      goodbye          that state was the last

The terminal's end imports this module too, so it must stay light.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import trio

from sidecar import jsonio
from sidecar.jsonio import Json
from sidecar.registration import Registration

if TYPE_CHECKING:
    from sidecar.run import Person, Run

_GOODBYE_SECONDS = 10  # the last checkpoint may be a large one


class State(msgspec.Struct):
    """What the terminal knows of a `Run`."""

    tally: dict[str, int] = {}
    verdict: Literal["accepted", "rejected", "unchecked"] | None = None
    verdict_reason: str = ""
    title: str = ""
    changed: list[str] = []
    notices: list[str] = []
    reminders: list[str] = []
    hints: list[str] = []
    ending: tuple[str, str] | None = None
    overrides: dict[str, str] = {}


class Channel:
    """Messages in both directions. When the other end has gone, sending does nothing and receiving ends."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._sending = trio.StrictFIFOLock()
        self._received = bytearray()

    async def send(self, *message: Any) -> None:
        with (
            trio.CancelScope(shield=True),  # half a line would spoil the next one
            contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            async with self._sending:
                await self._stream.send_all(jsonio.dumps(message) + b"\n")

    def __aiter__(self) -> AsyncIterator[list[Any]]:
        return self

    async def __anext__(self) -> list[Any]:
        while (end := self._received.find(b"\n")) < 0:
            try:
                data = await self._stream.receive_some()
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                data = b""
            if not data:
                raise StopAsyncIteration
            self._received += data
        message: list[Any] = jsonio.loads(self._received[:end])
        del self._received[: end + 1]
        return message


class RemotePerson:
    """The `Person` at the other end of a channel. Once that end has gone, nothing is answered."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._ids = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Any]] = {}
        self._has_left = False

    async def approve(self, action: str, reason: str) -> Literal["once", "run", "no"] | None:
        answer: Literal["once", "run", "no"] | None = await self._ask("approve", action, reason)
        return answer

    async def ask(self, questions: Json) -> Json | None:
        answers: Json | None = await self._ask("ask", questions)
        return answers

    async def run_as_root(self, command: str, reason: str, folder: str | None) -> str | None:
        output: str | None = await self._ask("run_as_root", command, reason, folder)
        return output

    async def _ask(self, method: str, *arguments: Any) -> Any:
        if self._has_left:
            return None
        question = next(self._ids)
        self._waiting[question], answer = trio.open_memory_channel[Any](1)
        try:
            await self._channel.send("ask", question, method, arguments)
            return await answer.receive()
        finally:
            if self._waiting.pop(question, None):
                await self._channel.send("cancel", question)

    def answered(self, question: int, value: Any) -> None:
        if waiter := self._waiting.pop(question, None):
            waiter.send_nowait(value)

    def left(self) -> None:
        self._has_left = True
        for question in list(self._waiting):
            self.answered(question, None)


async def serve(
    run: Run, channel: Channel, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Keep a launcher in step with its run, until it says goodbye or dies.

    Start it with `nursery.start` before serving requests: a restarted proxy gets its overrides back first.
    """
    person = RemotePerson(channel)
    if resume := await anext(channel, None):
        _resume(run, msgspec.convert(resume[1], State))
    if run.registration.in_terminal:
        run.person = person
    task_status.started()
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_report_changes, run, channel)
            async for kind, *body in channel:
                if kind == "goodbye":
                    for wind_up in run.before_exit.values():
                        await wind_up()
                    break
                if kind == "overrides":
                    run.overrides.update(*body)
                    run.on_change()  # a report without them may have been on its way
                elif kind == "go on":
                    run.ending = None
                else:
                    person.answered(*body)
            nursery.cancel_scope.cancel()
    finally:
        run.person = None
        person.left()
    await channel.send("state", _state_of(run))
    await channel.send("goodbye")


def _resume(run: Run, state: State) -> None:
    run.tally.update(state.tally)
    run.verdict, run.title, run.ending = state.verdict, state.title, state.ending
    run.verdict_reason, run.reminders, run.hints = state.verdict_reason, state.reminders, state.hints
    run.notices[:] = dict.fromkeys(state.notices + run.notices)
    run.changed = state.changed
    run.overrides.update(state.overrides)


def _state_of(run: Run) -> Json:
    return {field: getattr(run, field) for field in State.__struct_fields__}


async def _report_changes(run: Run, channel: Channel) -> None:
    while True:
        changed = trio.Event()
        run.on_change = changed.set
        await channel.send("state", _state_of(run))
        await changed.wait()


class Approvers:
    """The service's person: whoever has attached `sidecar approve` most lately, and is still there."""

    def __init__(self) -> None:
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._present: list[RemotePerson] = []

    def add(self, run: Run) -> None:
        self._runs.add(run)
        self._assign()

    async def attach(self, stream: trio.abc.Stream) -> None:
        """Serve one `sidecar approve`, until it ends."""
        channel = Channel(stream)
        person = RemotePerson(channel)
        self._present.append(person)
        self._assign()
        try:
            async for kind, *body in channel:
                if kind == "answer":
                    person.answered(*body)
        finally:
            self._present.remove(person)
            self._assign()
            person.left()

    def _assign(self) -> None:
        for run in self._runs:
            run.person = self._present[-1] if self._present else None


class Link:
    """The terminal's end. It outlives a proxy: what one proxy reported is handed to the next."""

    def __init__(self, person: Person | None) -> None:
        self.state = State()
        self._person = person
        self._changed = trio.Event()
        self._channel: Channel | None = None
        self._has_reported = False
        self._told: set[str] = set()
        self._closed = trio.Event()
        self._asking: dict[int, trio.CancelScope] = {}

    async def serve(self, stream: trio.abc.Stream, registration: Registration | None = None) -> None:
        """Talk to one proxy, until it closes the stream or dies."""
        self._channel = channel = Channel(stream)
        self._has_reported = False
        self._closed = trio.Event()
        try:
            if registration:
                await channel.send("register", msgspec.to_builtins(registration))
            await channel.send("resume", msgspec.structs.asdict(self.state))
            async with trio.open_nursery() as nursery:
                async for kind, *body in channel:
                    if kind == "state":
                        self.state = msgspec.convert(body[0], State)
                        self._has_reported = True
                        self.announce_change()
                    elif kind == "ask":
                        self._asking[body[0]] = trio.CancelScope()
                        nursery.start_soon(self._answer, channel, *body)
                    elif kind == "cancel" and body[0] in self._asking:
                        self._asking[body[0]].cancel()
                    elif kind == "goodbye":
                        break
                nursery.cancel_scope.cancel()
        finally:
            self._channel = None
            self._closed.set()

    async def _answer(self, channel: Channel, question: int, method: str, arguments: list[Any]) -> None:
        try:
            with self._asking[question]:
                await channel.send("answer", question, await getattr(self._person, method)(*arguments))
        finally:
            del self._asking[question]

    def announce_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    @property
    def next_change(self) -> trio.Event:
        """Take it before reading `state`, and no change is missed."""
        return self._changed

    def take_notices(self) -> list[str]:
        """Those that have come since the last call."""
        fresh = [notice for notice in dict.fromkeys(self.state.notices) if notice not in self._told]
        self._told.update(fresh)
        return fresh

    def notify(self, notice: str) -> None:
        """The launcher's own, between two proxies."""
        self.state.notices.append(notice)
        self.announce_change()

    async def override(self, key: str, value: str) -> None:
        self.state.overrides[key] = value
        if self._channel:
            await self._channel.send("overrides", {key: value})

    async def go_on(self) -> None:
        self.state.ending = None
        if self._channel:
            await self._channel.send("go on")

    async def finish(self) -> State:
        """The run's last state. A proxy that is still starting has served nothing, and is not waited for."""
        if self._channel and self._has_reported:
            await self._channel.send("goodbye")
            with trio.move_on_after(_GOODBYE_SECONDS):
                await self._closed.wait()
        return self.state
