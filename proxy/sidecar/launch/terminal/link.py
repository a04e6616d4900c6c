"""The terminal's end of the link to the proxy. `sidecar.relay.link` has the messages."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from sidecar.relay.link import Channel, State

if TYPE_CHECKING:
    from sidecar.run import Person

_GOODBYE_SECONDS = 3


class Link:
    """It outlives a proxy: what one proxy reported is handed to the next."""

    def __init__(self, person: "Person | None", on_change: Callable[[], None] = lambda: None) -> None:
        self.state = State()
        self._person = person
        self._on_change = on_change
        self._channel: Channel | None = None
        self._has_reported = False
        self._closed = trio.Event()
        self._asking: dict[int, trio.CancelScope] = {}

    async def serve(self, stream: trio.abc.Stream) -> None:
        """Talk to one proxy, until it closes the stream or dies."""
        self._channel = channel = Channel(stream)
        self._has_reported = False
        self._closed = trio.Event()
        try:
            await channel.send("resume", msgspec.structs.asdict(self.state))
            async with trio.open_nursery() as nursery:
                async for kind, *body in channel:
                    if kind == "state":
                        self.state = State(**body[0])
                        self._has_reported = True
                        self._on_change()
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

    async def override(self, key: str, value: str) -> None:
        self.state.overrides[key] = value
        if self._channel:
            await self._channel.send("overrides", {key: value})

    async def finish(self) -> State:
        """The run's last state. A proxy that is still starting has served nothing, and is not waited for."""
        if self._channel and self._has_reported:
            await self._channel.send("goodbye")
            with trio.move_on_after(_GOODBYE_SECONDS):
                await self._closed.wait()
        return self.state
