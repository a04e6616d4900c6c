"""Reaching a server as the client would have: directly, or through the user's own HTTP or SOCKS proxy."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import h11
import trio

from sidecar import outbound
from sidecar.errors import Refused
from sidecar.intercept.hosts import DEFAULT_PORTS
from sidecar.intercept.streams import GONE, receive_exactly

CONNECT_SECONDS = 30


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
        if proxy and proxy.scheme == "https":
            return trio.SSLStream(
                stream, outbound.trust(self._env), server_hostname=host, https_compatible=True
            )
        return stream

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
