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
EVENT_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


def reply_headers(response: httpx.Response) -> RawHeaders:
    """For a body that has been decoded, and may be changed."""
    return end_to_end(response.headers.raw, *OF_THE_BODY)


class ToAgent:
    def __init__(self, connection: Connection, splicer: Splicer) -> None:
        self._connection = connection
        self._splicer = splicer
        self._headers: RawHeaders | None = None
        self._lock = trio.StrictFIFOLock()
        self._sent_at = trio.current_time()
        self._heard_at: float | None = None  # None while it is not the provider that we wait for
        self._is_ours = False  # the agent waits on the sidecar, and not only on the provider
        self.is_streaming = False

    def open(self, headers: RawHeaders, *, streaming: bool) -> None:
        """The first upstream reply sets the head."""
        if self._headers is None:
            self._headers, self.is_streaming = headers, streaming
            if streaming:
                self._connection.begin(200, headers)

    def heard(self) -> None:
        self._heard_at = trio.current_time()

    def round_ended(self) -> None:
        self._heard_at, self._is_ours = None, True

    async def write(self, data: bytes) -> None:
        async with self._lock:
            if self.is_streaming:
                await self._connection.write(data)
        self._sent_at = trio.current_time() if data else self._sent_at

    async def keep_alive(self) -> None:
        sent = itertools.count(1)
        while True:
            await trio.sleep(KEEPALIVE_SECONDS)
            now = trio.current_time()
            is_stalled = self._heard_at is not None and now - self._heard_at > STALL_SECONDS
            is_held = self.is_streaming and (self._is_ours or self._splicer.holding)
            if is_held and not is_stalled and now - self._sent_at >= KEEPALIVE_SECONDS:
                await self.write(self._splicer.keepalive(emphatic=next(sent) % EMPHATIC_EVERY == 0))

    async def finish(self, released: bytes, original: bytes | None) -> None:
        """`original` is the provider's own document, if the last reply was one."""
        if self.is_streaming:
            await self._end(released + self._splicer.close())
            return
        body = (
            original if original and not self._splicer.is_altered else jsonio.dumps(self._splicer.document())
        )
        await self._connection.respond(200, self._headers or JSON, body)

    async def fail(self, status: int, error: Json, event: bytes | None = None) -> None:
        if self.is_streaming:
            await self._end(event or self._splicer.failure(error))
        elif not self._connection.has_begun:
            await self._connection.respond(status, JSON, jsonio.dumps(error))

    async def pass_error(self, response: httpx.Response, fallback: Json) -> None:
        """The provider's own error: whole if nothing has been sent, else as the stream's last event."""
        if not self.is_streaming:
            await self._connection.respond(response.status_code, reply_headers(response), response.content)
            return
        try:
            error = jsonio.loads(response.content)
        except ValueError:
            error = None
        await self.fail(
            response.status_code, error if isinstance(error, dict) and "error" in error else fallback
        )

    async def _end(self, data: bytes) -> None:
        async with self._lock:
            self.is_streaming = False
            await self._connection.end(data)
