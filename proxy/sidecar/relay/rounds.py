"""One round: a request to the provider, and its reply read through a splicer."""

import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

import httpx

from sidecar import jsonio
from sidecar.conversation import Turn, Usage
from sidecar.dialects import sse
from sidecar.dialects.splicer import Reply, Splicer
from sidecar.errors import BrokenReply
from sidecar.features.base import Exchange

MAX_REPLY_BYTES = 256 << 20


class Declined(Exception):
    """The provider answered with an error status. The response has been read."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response


@contextlib.contextmanager
def readable() -> Iterator[None]:
    """A reply in a shape that no provider documents is a broken one, and no crash of ours."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise BrokenReply(f"the provider's reply cannot be read ({type(error).__name__})") from error


def is_stream(response: httpx.Response, *, asked_for: bool) -> bool:
    """The ChatGPT back end names no type for its streams, and some servers ignore the wish for one."""
    kind = response.headers.get("content-type", "")
    return "event-stream" in kind or (asked_for and "json" not in kind)


@dataclass(slots=True)
class Round:
    cause: str
    model: str
    splicer: Splicer
    started: float = field(default_factory=time.time)
    first_token_at: float | None = None
    response: httpx.Response | None = None
    document: bytes | None = None
    _parser: sse.Parser = field(default_factory=sse.Parser)

    async def accept(self, response: httpx.Response) -> None:
        self.response = response
        if not response.is_success:
            try:
                await response.aread()
            except httpx.HTTPError as error:
                raise BrokenReply(f"the provider's answer, {response.status_code}, was cut") from error
            raise Declined(response)

    async def chunks(self) -> AsyncIterator[bytes]:
        """A reset is the end, like any other: the splicer knows whether the reply was whole."""
        assert self.response is not None
        size = 0
        with contextlib.suppress(httpx.HTTPError):
            async for chunk in self.response.aiter_bytes():
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise BrokenReply(f"the provider's reply is larger than {MAX_REPLY_BYTES >> 20} MB")
                yield chunk

    async def body(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    def feed(self, chunk: bytes | None, output: list[bytes]) -> None:
        """Add to `output` what the agent may have, also if an error follows it. None ends the stream."""
        with readable():
            for frame in self._parser.finish() if chunk is None else self._parser.feed(chunk):
                output.append(self.splicer.feed(frame))
        if self.first_token_at is None and any(part.value or part.pieces for part in self.splicer.parts):
            self.first_token_at = time.time()

    def feed_document(self, document: bytes) -> bytes:
        self.document = document
        with readable():
            return self.splicer.feed_document(jsonio.loads(document))

    def read_whole(self, body: bytes, *, streaming: bool) -> Reply:
        if streaming:
            self.feed(body, [])
            self.feed(None, [])
        else:
            self.feed_document(body)
        return self.reply()

    def reply(self) -> Reply:
        with readable():
            return self.splicer.reply()

    def exchange(self, usage: Usage, reply: Turn | None) -> Exchange:
        assert self.response is not None
        now = time.time()
        return Exchange(
            usage=usage,
            status=self.response.status_code,
            headers=self.response.headers,
            reply=reply,
            cause=self.cause,
            model=self.model,
            started=self.started,
            first_token_seconds=(self.first_token_at or now) - self.started,
            seconds=now - self.started,
        )
