"""Traffic that is none of our business, carried untouched: directly, or through the user's own proxy."""

import base64
import contextlib
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import h11
import trio

from sidecar import outbound
from sidecar.connection import Connection, header
from sidecar.errors import Refused
from sidecar.intercept.hosts import DEFAULT_PORTS
from sidecar.intercept.unseen import Watch

_FOR_THIS_HOP = (b"proxy-authorization", b"proxy-connection", b"connection", b"keep-alive")
CONNECT_SECONDS = 30
GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
_PIECE_BYTES = 1 << 18


async def connect(client: Connection, address: tuple[str, int], env: Mapping[str, str], watch: Watch) -> None:
    """Answer a CONNECT. The server is reached at once, as it may be the one to speak first."""
    dialler = Dialler(env, "http" if address[1] == DEFAULT_PORTS["http"] else "https", *address)
    async with await dialler.next_hop() as server:
        greeting = await dialler.go_through(server)
        await splice(client.stream, await client.detach(), server, greeting, watch)


async def forward(
    client: Connection,
    request: h11.Request,
    scheme: str,
    address: tuple[str, int],
    env: Mapping[str, str],
    watch: Watch,
) -> None:
    """Pass on a request for a whole URL. The connection then ends, as the next may be for another server."""
    dialler = Dialler(env, scheme, *address)
    headers = [line for line in request.headers.raw_items() if line[0].lower() not in _FOR_THIS_HOP]
    headers.append((b"Connection", b"Upgrade" if header(request, "upgrade") else b"close"))
    async with await dialler.next_hop() as hop:
        server, target = hop, request.target
        if dialler.has_http_proxy and scheme == "http":
            headers += dialler.proxy_login
        else:
            await dialler.go_through(hop)
            target = re.sub(rb"^[^/]*//[^/?]*/?", b"/", target)
        if scheme == "https":  # some clients leave TLS to their proxy
            server = await _start_tls(hop, address[0], env)
        head = b"%s %s HTTP/%s\r\n" % (request.method, target, request.http_version)
        head += b"".join(b"%s: %s\r\n" % line for line in headers) + b"\r\n"
        await splice(client.stream, head + client.unread, server, b"", watch)


async def _start_tls(stream: trio.abc.Stream, host: str, env: Mapping[str, str]) -> trio.abc.Stream:
    secured = trio.SSLStream(stream, outbound.trust(env), server_hostname=host, https_compatible=True)
    try:
        with trio.fail_after(CONNECT_SECONDS):
            await secured.do_handshake()
    except (trio.TooSlowError, *GONE) as error:
        await trio.aclose_forcefully(stream)
        raise Refused(f"TLS with {host} failed: {error.__cause__ or 'no answer'}", 502) from error
    return secured


class Dialler:
    def __init__(self, env: Mapping[str, str], scheme: str, host: str, port: int) -> None:
        self._env = env
        self._host, self._port = host, port
        proxy = outbound.proxy_for(env, scheme, host, port)
        self._proxy = urlsplit(proxy) if proxy else None

    @property
    def has_http_proxy(self) -> bool:
        return self._proxy is not None and self._proxy.scheme in DEFAULT_PORTS

    @property
    def proxy_login(self) -> list[tuple[bytes, bytes]]:
        """The header that an HTTP proxy wants, if any."""
        login = b":".join(self._credentials()) if self.has_http_proxy else b""
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if login else []

    async def next_hop(self) -> trio.abc.Stream:
        """A stream to the proxy if there is one, else to the server."""
        proxy, host, port = self._proxy, self._host, self._port
        if proxy:
            host, port = proxy.hostname or "", proxy.port or outbound.PROXY_PORTS[proxy.scheme]
        try:
            with trio.fail_after(CONNECT_SECONDS):
                stream = await trio.open_tcp_stream(host, port)
        except (OSError, UnicodeError, trio.TooSlowError) as error:
            raise Refused(f"cannot reach {'your proxy ' if proxy else ''}{host}:{port}", 502) from error
        outbound.keep_alive(stream)
        return await _start_tls(stream, host, self._env) if proxy and proxy.scheme == "https" else stream

    async def go_through(self, hop: trio.abc.Stream) -> bytes:
        """Make `next_hop` lead to the server itself. Returns what the server has said already."""
        if self._proxy is None:
            return b""
        try:
            with trio.fail_after(CONNECT_SECONDS):
                return await (self._ask_http if self.has_http_proxy else self._ask_socks)(hop)
        except (h11.ProtocolError, EOFError, ValueError, trio.TooSlowError, *GONE) as error:
            raise self._refusal("gave no answer") from error

    async def _ask_http(self, hop: trio.abc.Stream) -> bytes:
        target = f"[{self._host}]:{self._port}" if ":" in self._host else f"{self._host}:{self._port}"
        http = h11.Connection(h11.CLIENT)
        headers = [(b"Host", target.encode()), *self.proxy_login]
        await hop.send_all(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
        http.send(h11.EndOfMessage())
        while not isinstance(answer := http.next_event(), h11.Response):
            if answer is h11.NEED_DATA:
                http.receive_data(bytes(await hop.receive_some()))
        if (status := answer.status_code) >= 300:
            # A 407 from us would read as a fault in the client's token.
            raise self._refusal(f"answered {status}", 502 if status == 407 else status)
        return http.trailing_data[0]

    async def _ask_socks(self, hop: trio.abc.Stream) -> bytes:
        """RFC 1928 and 1929. In each answer, the second byte says how it went."""

        async def exchange(question: bytes, success: int = 0) -> None:
            await hop.send_all(question)
            if (await receive_exactly(hop, 2))[1] != success:
                raise self._refusal("refused")

        credentials = self._credentials()
        method = 2 if credentials else 0
        await exchange(bytes([5, 1, method]), success=method)
        if credentials:
            await exchange(b"\x01" + b"".join(map(_counted, credentials)))
        await exchange(b"\x05\x01\x00\x03" + _counted(self._host.encode()) + self._port.to_bytes(2))
        _, kind, first = await receive_exactly(hop, 3)
        await receive_exactly(hop, {1: 3, 4: 15}.get(kind, first) + 2)  # the rest of an address, and a port
        return b""

    def _credentials(self) -> list[bytes]:
        if self._proxy is None or self._proxy.username is None:
            return []
        return [unquote(part).encode() for part in (self._proxy.username, self._proxy.password or "")]

    def _refusal(self, what: str, status: int = 502) -> Refused:
        return Refused(f"your proxy {what} when asked for {self._host}:{self._port}", status)


def _counted(text: bytes) -> bytes:
    return bytes([len(text)]) + text


async def receive_exactly(stream: trio.abc.ReceiveStream, length: int) -> bytes:
    """Raises EOFError if the stream ends first."""
    data = b""
    while len(data) < length:
        if not (more := await stream.receive_some(length - len(data))):
            raise EOFError
        data += more
    return data


async def splice(
    client: trio.abc.Stream, said: bytes, server: trio.abc.Stream, answered: bytes, watch: Watch
) -> None:
    """Join two streams, each after what was read from it. Either may stop sending and still listen."""

    async def pump(source: trio.abc.Stream, data: bytes | bytearray, sink: trio.abc.Stream) -> None:
        note = watch.sent if source is client else watch.received
        with contextlib.suppress(*GONE):
            note(data)
            await sink.send_all(data)
            while data := await source.receive_some(_PIECE_BYTES):
                note(data)
                await sink.send_all(data)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                await sink.send_eof()
                return
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, said, server)
        nursery.start_soon(pump, server, answered, client)
