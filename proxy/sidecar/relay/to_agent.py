"""The agent's side of one reply, streamed or whole."""

import itertools

import httpx
import trio

from sidecar import jsonio
from sidecar.connection import OF_THE_BODY, Connection, RawHeaders, end_to_end
from sidecar.dialects.splicer import Splicer
from sidecar.jsonio import Json

KEEPALIVE_SECONDS = 4.0  # checked this often, so a held stream is never silent for twice as long
EMPHATIC_EVERY = 15
STALL_SECONDS = 300.0  # after this long without a word from the provider, the agent's own timer decides
JSON = [(b"content-type", b"application/json")]


def reply_headers(response: httpx.Response) -> RawHeaders:
    """For a body that has been decoded, and may be changed."""
    return end_to_end(response.headers.raw, *OF_THE_BODY)


class ToAgent:
    def __init__(self, connection: Connection, splicer: Splicer) -> None:
        self._connection = connection
        self._splicer = splicer
        self._head: tuple[int, RawHeaders] | None = None
        self._lock = trio.StrictFIFOLock()
        self._sent_at = trio.current_time()
        self._heard_at: float | None = None  # None while it is not the provider that we wait for
        self._is_ours = False  # the agent waits on the sidecar, and not only on the provider
        self._has_ended = False

    def open(self, response: httpx.Response) -> None:
        """The provider's first reply sets the head."""
        self._head = self._head or (response.status_code, reply_headers(response))

    def heard(self) -> None:
        self._heard_at = trio.current_time()

    def round_ended(self) -> None:
        self._heard_at, self._is_ours = None, True

    async def forward(self, data: bytes) -> None:
        self.heard()
        if data:
            await self.write(data)

    async def write(self, data: bytes) -> None:
        async with self._lock:
            if self._streams():
                await self._connection.write(data)
        self._sent_at = trio.current_time() if data else self._sent_at

    async def keep_alive(self) -> None:
        sent = itertools.count(1)
        while True:
            await trio.sleep(KEEPALIVE_SECONDS)
            now = trio.current_time()
            is_stalled = self._heard_at is not None and now - self._heard_at > STALL_SECONDS
            is_held = self._is_ours or self._splicer.holding
            if is_held and not is_stalled and now - self._sent_at >= KEEPALIVE_SECONDS:
                await self.write(self._splicer.keepalive(emphatic=next(sent) % EMPHATIC_EVERY == 0))

    async def finish(self, rest: bytes) -> None:
        async with self._lock:
            if self._streams():
                self._has_ended = True
                await self._connection.end(rest)
            else:
                await self._connection.respond(*self._head or (200, JSON), rest)

    async def fail(self, status: int, error: Json) -> None:
        if self._streams():
            await self.finish(self._splicer.failure(error))
        elif not self._connection.has_begun:
            await self._connection.respond(status, JSON, jsonio.dumps(error))

    async def pass_error(self, response: httpx.Response, fallback: Json) -> None:
        """The provider's own error: whole if nothing has been sent, else as the stream's last event."""
        if not self._streams():
            await self._connection.respond(response.status_code, reply_headers(response), response.content)
            return
        try:
            error = jsonio.loads(response.content)
        except ValueError:
            error = None
        await self.fail(
            response.status_code, error if isinstance(error, dict) and "error" in error else fallback
        )

    def _streams(self) -> bool:
        """Whether the agent has an open stream. It is opened here, once the reply is known to be one."""
        if self._splicer.streams and not self._connection.has_begun:
            own = [
                (b"content-type", self._splicer.framing.media_type.encode()),
                (b"cache-control", b"no-cache"),
            ]
            self._connection.begin(*self._head or (200, own))
        return bool(self._splicer.streams) and not self._has_ended
