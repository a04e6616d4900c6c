"""Traffic that is none of our business, carried untouched, through the user's own proxy if there is one."""

import base64
import contextlib
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from sidecar import outbound
from sidecar.errors import Refused
from sidecar.intercept.hosts import DEFAULT_PORTS
from sidecar.relay.http import RECEIVE_BYTES, Connection, header

CONNECT_SECONDS = 30
GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


async def connect(client: Connection, host: str, port: int, env: Mapping[str, str]) -> None:
    """Answer a CONNECT. The server is reached first, as it may be the one to speak first."""
    proxy = _proxy(env, "http" if port == DEFAULT_PORTS["http"] else "https", host, port)
    async with await _dial(host, port, proxy, env) as server:
        greeting = await _ask_for_tunnel(server, host, port, proxy) if proxy else b""
        await _splice(client.stream, await client.detach(), server, greeting)


async def forward(client: Connection, request: h11.Request, url: SplitResult, env: Mapping[str, str]) -> None:
    """Pass on a plain HTTP request. The connection then ends, as the next one may be for another server."""
    host, port = url.hostname or "", url.port or DEFAULT_PORTS["http"]
    proxy = _proxy(env, "http", host, port)
    upgrading = bool(header(request, "upgrade"))
    headers = [
        (name, value)
        for name, value in request.headers.raw_items()
        if name.lower() not in (b"proxy-authorization", b"proxy-connection", b"connection", b"keep-alive")
    ]
    headers += [(b"Connection", b"Upgrade" if upgrading else b"close"), *_login(proxy)]
    path = request.target[len(f"http://{url.netloc}") :]
    target = request.target if proxy else path if path.startswith(b"/") else b"/" + path
    head = b"%s %s HTTP/%s\r\n" % (request.method, target, request.http_version)
    head += b"".join(b"%s: %s\r\n" % line for line in headers) + b"\r\n"
    async with await _dial(host, port, proxy, env) as server:
        await _splice(client.stream, head + client.unread, server, b"")


def _proxy(env: Mapping[str, str], scheme: str, host: str, port: int) -> SplitResult | None:
    address = outbound.proxy_for(env, scheme, host, port)
    return urlsplit(address) if address else None


def _login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if proxy is None or proxy.username is None:
        return []
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))]


async def _dial(host: str, port: int, proxy: SplitResult | None, env: Mapping[str, str]) -> trio.abc.Stream:
    if proxy:
        host, port = proxy.hostname or "", proxy.port or DEFAULT_PORTS[proxy.scheme]
    try:
        with trio.fail_after(CONNECT_SECONDS):
            stream = await trio.open_tcp_stream(host, port)
    except (OSError, UnicodeError, trio.TooSlowError) as error:
        raise Refused(f"cannot reach {'your proxy ' if proxy else ''}{host}:{port}", status=502) from error
    if proxy and proxy.scheme == "https":
        return trio.SSLStream(stream, outbound.trust(env), server_hostname=host, https_compatible=True)
    return stream


async def _ask_for_tunnel(stream: trio.abc.Stream, host: str, port: int, proxy: SplitResult) -> bytes:
    """Returns what the server has said already."""
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(
        method="CONNECT", target=target, headers=[(b"Host", target.encode()), *_login(proxy)]
    )
    try:
        with trio.fail_after(CONNECT_SECONDS):
            await stream.send_all(http.send(request))
            http.send(h11.EndOfMessage())
            while not isinstance(answer := http.next_event(), h11.Response):
                if answer is h11.NEED_DATA:
                    http.receive_data(bytes(await stream.receive_some()))
    except (h11.RemoteProtocolError, trio.TooSlowError, *GONE) as error:
        raise Refused(f"your proxy {proxy.hostname} gave no answer for {target}", status=502) from error
    if answer.status_code >= 300:
        # A 407 from us would read as a fault in the client's token.
        status = 502 if answer.status_code == 407 else answer.status_code
        raise Refused(f"your proxy {proxy.hostname} answered {answer.status_code} for {target}", status)
    return http.trailing_data[0]


async def _splice(client: trio.abc.Stream, said: bytes, server: trio.abc.Stream, answered: bytes) -> None:
    """Each side may stop sending and still listen. A reset on either ends both."""

    async def pump(source: trio.abc.Stream, data: bytes | bytearray, sink: trio.abc.Stream) -> None:
        with contextlib.suppress(*GONE):
            await sink.send_all(data)
            while data := await source.receive_some(RECEIVE_BYTES):
                await sink.send_all(data)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                return await sink.send_eof()
        return nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, said, server)
        nursery.start_soon(pump, server, answered, client)
