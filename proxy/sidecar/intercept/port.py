"""The one port. Whoever shows a token is served in one of three ways:

POST /TOKEN/http/server/…   a re-pointed base URL       → relay
CONNECT host:port           a model host: TLS is ended  → relay;  any other → tunnel
GET http[s]://host/…        a model host                → relay;  any other → passed on
"""

import base64
import contextlib
import functools
import importlib
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import h11
import trio

from sidecar import logs
from sidecar.connection import RECEIVE_BYTES, Connection, Disconnected, header
from sidecar.errors import Refused, cannot_import
from sidecar.intercept import tunnel
from sidecar.intercept.hosts import DEFAULT_PORTS, Host, canonical
from sidecar.intercept.unseen import Watch
from sidecar.intercept.urls import read_repointed
from sidecar.relay.server import Relay
from sidecar.run import Run

type Handler = Callable[[Connection, h11.Request], Awaitable[None]]

CONTROL_PATH = b"/sidecar/"
FIRST_REQUEST_SECONDS = 60
TLS_HANDSHAKE = b"\x16"
_NO_TOKEN = 'no valid token: start the agent with `sidecar run`, or run eval "$(sidecar env)" again'
if TYPE_CHECKING:
    from sidecar.intercept.tls import ModelHosts


class Interceptor:
    """The relay and the TLS that serve one run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._hosts = [Host(*host) for host in run.registration.hosts]
        self._last_request = trio.current_time()
        self._live_relay: Relay | None = None

    @property
    def _relay(self) -> Relay:
        self._live_relay = self._live_relay or Relay(self.run)  # most shells never start an agent
        return self._live_relay

    @functools.cached_property
    def _addon(self) -> "ModelHosts":
        from sidecar.intercept.tls import ModelHosts

        return ModelHosts(self.run.registration.authority, self.run.notify)

    async def warm_up(self) -> None:
        """Load what the first request will need, while the agent is still starting."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._relay.warm_up)
            if self.run.registration.expects_tls:
                with contextlib.suppress(Refused):
                    await self._load_tls()

    async def _load_tls(self) -> None:
        """mitmproxy is slow to import, and an agent whose model is local never needs it."""
        try:
            await trio.to_thread.run_sync(importlib.import_module, "sidecar.intercept.tls")
        except ImportError as error:
            self.run.notify(cannot_import(error), again_at_exit=True)
            raise Refused(cannot_import(error), 502) from error

    def rest_if_idle(self, seconds: float) -> None:
        """Let go of the conversations in memory. The ledger brings them back, as after a restart."""
        if trio.current_time() - self._last_request > seconds:
            self._live_relay = None

    def is_model_host(self, name: str, port: int) -> bool:
        """One that is wholly in `pass_through` is not: its clients may need HTTP/2, or their own roots."""
        is_known = any(host.covers(name, port) for host in self._hosts)
        return is_known and not self._relay.is_listed(f"https://{Host(name, port)}/")

    async def end_tls(
        self, stream: trio.abc.Stream, ahead: bytes, address: tuple[str, int]
    ) -> trio.abc.Stream:
        await self._load_tls()
        from sidecar.intercept.tls import TlsStream

        return TlsStream(stream, ahead, address, self._addon)

    async def relay(self, connection: Connection, request: h11.Request, url: str) -> None:
        self._last_request = trio.current_time()
        await self._relay.handle(connection, request, url)


class Port:
    def __init__(self, find: Callable[[str], Interceptor | None], control: Handler | None = None) -> None:
        """`find` looks a token up; `control` serves the paths under CONTROL_PATH."""
        self._find = find
        self._control = control
        self._in_flight = 0
        self._own_address: tuple[str, int] | None = None
        self._stopping = False

    async def serve(self, listening: socket.socket, connections: trio.Nursery) -> None:
        """Accept until cancelled. The connections live on in their own nursery."""
        self._own_address = listening.getsockname()
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        await trio.serve_listeners(self._attend, [listener], handler_nursery=connections)

    async def drain(self) -> None:
        """Wait for the replies that are under way. No new request is read."""
        self._stopping = True
        while self._in_flight:
            await trio.sleep(0.05)

    async def _attend(self, stream: trio.SocketStream) -> None:
        try:
            await self._converse(Connection(stream), self._route)
        except Exception as error:  # one connection must not take the others with it
            logs.crash("connection", error)

    async def _converse(self, connection: Connection, handle: Handler) -> None:
        with contextlib.suppress(Disconnected, *tunnel.GONE):
            request = None
            with trio.move_on_after(FIRST_REQUEST_SECONDS):
                request = await connection.next_request()
            while request and not self._stopping:
                try:
                    await handle(connection, request)
                except Refused as refusal:
                    await _refuse(connection, refusal)
                request = await connection.next_request()

    async def _route(self, connection: Connection, request: h11.Request) -> None:
        target = request.target.decode("latin-1")
        if request.method == b"CONNECT":
            await self._connect(self._admit(_proxy_token(request)), connection, _split(f"https://{target}"))
        elif not target.startswith("/"):
            await self._proxy(self._admit(_proxy_token(request)), connection, request, _split(target))
        elif self._control and request.target.startswith(CONTROL_PATH):
            await self._control(connection, request)
        else:
            token, url = read_repointed(target) or ("", "")
            await self._relay(self._admit(token), connection, request, _split(url).geturl())

    def _admit(self, token: str) -> Interceptor:
        if interceptor := self._find(token):
            return interceptor
        raise Refused(_NO_TOKEN, status=407)

    def _is_model_host(self, interceptor: Interceptor, address: tuple[str, int]) -> bool:
        # A re-pointed base URL may itself be sent through the proxy, and must not be processed twice.
        return address != self._own_address and interceptor.is_model_host(*address)

    async def _proxy(
        self, interceptor: Interceptor, connection: Connection, request: h11.Request, url: SplitResult
    ) -> None:
        if self._is_model_host(interceptor, _address(url)):
            await self._relay(interceptor, connection, request, url.geturl())
        else:
            watch = Watch(
                interceptor.run, Host(*_address(url)), is_our_port=_address(url) == self._own_address
            )
            await tunnel.forward(connection, request, url.scheme, _address(url), interceptor.run.env, watch)

    async def _connect(self, interceptor: Interceptor, connection: Connection, url: SplitResult) -> None:
        address = _address(url)
        if not self._is_model_host(interceptor, address):
            watch = Watch(interceptor.run, Host(*address), is_our_port=address == self._own_address)
            return await tunnel.connect(connection, address, interceptor.run.env, watch)
        stream = connection.stream
        ahead = await connection.detach() or bytes(await stream.receive_some(RECEIVE_BYTES))
        scheme = "http"  # Node asks for a tunnel for plain HTTP too
        if ahead.startswith(TLS_HANDSHAKE):
            scheme, stream, ahead = "https", await interceptor.end_tls(stream, ahead, address), b""
        origin = f"{scheme}://{url.netloc.removesuffix(f':{DEFAULT_PORTS[scheme]}')}"

        async def handle(inner: Connection, request: h11.Request) -> None:
            if not request.target.startswith(b"/"):
                raise Refused("a request inside a tunnel must name a path")
            await self._relay(interceptor, inner, request, origin + request.target.decode("latin-1"))

        async with stream:
            return await self._converse(Connection(stream, ahead), handle)

    async def _relay(
        self, interceptor: Interceptor, connection: Connection, request: h11.Request, url: str
    ) -> None:
        self._in_flight += 1
        try:
            await interceptor.relay(connection, request, url)
        finally:
            self._in_flight -= 1


def _proxy_token(request: h11.Request) -> str:
    try:
        login = base64.b64decode(header(request, "proxy-authorization").partition(" ")[2])
        return login.decode().partition(":")[2]
    except ValueError:
        return ""


def _split(target: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(target)
        if url.scheme in DEFAULT_PORTS and url.hostname and url.port != 0:
            return url
    raise Refused("the request names no HTTP server")


def _address(url: SplitResult) -> tuple[str, int]:
    return canonical(url.hostname or ""), url.port or DEFAULT_PORTS[url.scheme]


async def _refuse(connection: Connection, refusal: Refused) -> None:
    headers = [("content-type", "text/plain; charset=utf-8")]
    if refusal.status == 407:
        headers.append(("proxy-authenticate", 'Basic realm="sidecar"'))
    if not connection.has_begun:
        await connection.respond(refusal.status, headers, f"sidecar: {refusal}\n".encode())
