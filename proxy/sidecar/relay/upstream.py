"""The provider's side: sending a request there, and passing on what is no model request."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable

import h11
import httpx
import trio

from sidecar import outbound
from sidecar.errors import Refused
from sidecar.relay.http import RECEIVE_BYTES, Connection, header

type RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"proxy-authenticate"}
    | {b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"host"}
)
_OF_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"content-digest")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *also_dropped: bytes) -> RawHeaders:
    return [
        (n, value)
        for n, value in headers
        if (name := n.lower()) not in _HOP_BY_HOP and name not in also_dropped
    ]


def reply_headers(response: httpx.Response) -> RawHeaders:
    """For a body that has been decoded, and may be changed."""
    return end_to_end(response.headers.raw, *_OF_THE_BODY)


@contextlib.asynccontextmanager
async def send(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    headers: RawHeaders,
    content: bytes | AsyncIterable[bytes] | None,
) -> AsyncIterator[httpx.Response]:
    """Raises Refused if the provider cannot be reached."""
    try:
        timeout = {"timeout": outbound.TIMEOUT.as_dict()}
        request = httpx.Request(method, url, headers=headers, content=content, extensions=timeout)
        response = await http.send(request, stream=True)
    except httpx.InvalidURL as error:
        raise Refused("the request's URL is not valid") from error
    except (httpx.HTTPError, OSError) as error:
        cause = str(error) or str(error.__context__ or "") or type(error).__name__
        raise Refused(f"cannot reach {httpx.URL(url).host}: {cause}", status=502) from error
    try:
        yield response
    finally:
        with trio.CancelScope(shield=True):
            await response.aclose()
        response.stream = httpx.ByteStream(b"")  # its own refers back to it, and that cycle holds the body


class Endpoint:
    """Where one model request was going, with the agent's own headers."""

    def __init__(self, http: httpx.AsyncClient, request: h11.Request, url: str) -> None:
        self._http = http
        self._url = url
        self._headers = end_to_end(request.headers.raw_items(), b"accept-encoding")
        self._headers.append((b"accept-encoding", b"identity"))

    def post(
        self, body: bytes, *, is_original: bool
    ) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        # An idempotency key would bring back the first reply to every later request.
        headers = (
            self._headers if is_original else end_to_end(self._headers, b"idempotency-key", *_OF_THE_BODY)
        )
        if len(body) <= RECEIVE_BYTES:
            return send(self._http, "POST", self._url, headers, body)
        headers = [*end_to_end(headers, b"content-length"), (b"content-length", b"%d" % len(body))]
        return send(self._http, "POST", self._url, headers, _in_pieces(body))


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Encrypting a large body at once would stall other streams, and TLS would keep a buffer of that size."""
    for start in range(0, len(body), RECEIVE_BYTES):
        yield body[start : start + RECEIVE_BYTES]


async def pass_through(
    http: httpx.AsyncClient, connection: Connection, request: h11.Request, url: str, body: bytes | None = None
) -> None:
    """With `body`, the request's own has been read, and this one takes its place."""
    headers = end_to_end(request.headers.raw_items(), *(() if body is None else _OF_THE_BODY))
    if upgrade := header(request, "upgrade"):
        headers += [(b"connection", b"upgrade"), (b"upgrade", upgrade.encode())]
    has_body = header(request, "content-length") or header(request, "transfer-encoding")
    content = body if body is not None else connection.body() if has_body else None
    async with send(http, request.method.decode(), url, headers, content) as response:
        if response.status_code == 101:
            await _splice(connection, response)
            return
        connection.begin(response.status_code, end_to_end(response.headers.raw))
        await connection.write(b"")
        with contextlib.suppress(httpx.HTTPError):  # the client sees the same cut
            async for chunk in response.aiter_raw():
                await connection.write(chunk)
            await connection.end()


async def _splice(connection: Connection, response: httpx.Response) -> None:
    far = response.extensions["network_stream"]
    ahead = await connection.detach(101, response.headers.raw)

    async def outward() -> None:
        await far.write(ahead)
        async for data in connection.stream:
            await far.write(bytes(data))

    async def inward() -> None:
        while data := await far.read(RECEIVE_BYTES):
            await connection.stream.send_all(data)

    async with trio.open_nursery() as nursery:

        async def until_closed(copy: Callable[[], Awaitable[None]]) -> None:
            with contextlib.suppress(Exception):
                await copy()
            nursery.cancel_scope.cancel()

        nursery.start_soon(until_closed, outward)
        nursery.start_soon(until_closed, inward)
