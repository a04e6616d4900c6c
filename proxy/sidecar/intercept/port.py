"""The one port. Whoever shows a token is served in one of three ways:

POST /TOKEN/http/server/…   a re-pointed base URL       → relay
CONNECT host:port           a model host: TLS is ended  → relay;  any other → tunnel
GET http://host/…           a model host                → relay;  any other → passed on
"""

import base64
import contextlib
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import SplitResult, urlsplit

import h11
import trio

from sidecar import logs
from sidecar.errors import Refused
from sidecar.intercept import tunnel
from sidecar.intercept.admission import read_repointed
from sidecar.intercept.client import Client
from sidecar.intercept.hosts import DEFAULT_PORTS
from sidecar.intercept.names import canonical
from sidecar.intercept.streams import GONE
from sidecar.relay.http import RECEIVE_BYTES, Connection, Disconnected, header

type Handler = Callable[[Connection, h11.Request], Awaitable[None]]

CONTROL_PATH = b"/sidecar/"
FIRST_REQUEST_SECONDS = 60
TLS_HANDSHAKE = b"\x16"
_NO_TOKEN = 'no valid token: start the agent with `sidecar run`, or run eval "$(sidecar env)" again'


class Port:
    def __init__(self, find: Callable[[str], Client | None], control: Handler | None = None) -> None:
        """`find` gives the client that has a token; `control` serves the paths under CONTROL_PATH."""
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
        with contextlib.suppress(Disconnected, *GONE):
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

    def _admit(self, token: str) -> Client:
        if client := self._find(token):
            return client
        raise Refused(_NO_TOKEN, status=407)

    def _is_model_host(self, client: Client, address: tuple[str, int]) -> bool:
        # A re-pointed base URL may itself be sent through the proxy, and must not be processed twice.
        return address != self._own_address and client.is_model_host(*address)

    async def _proxy(
        self, client: Client, connection: Connection, request: h11.Request, url: SplitResult
    ) -> None:
        # Some clients leave TLS to their proxy, and send it an https URL.
        if url.scheme == "https" or self._is_model_host(client, _address(url)):
            await self._relay(client, connection, request, url.geturl())
        else:
            await tunnel.forward(connection, request, _address(url), client.run.env)

    async def _connect(self, client: Client, connection: Connection, url: SplitResult) -> None:
        address = _address(url)
        if not self._is_model_host(client, address):
            return await tunnel.connect(connection, address, client.run.env)
        stream = connection.stream
        ahead = await connection.detach() or bytes(await stream.receive_some(RECEIVE_BYTES))
        scheme = "http"  # Node asks for a tunnel for plain HTTP too
        if ahead.startswith(TLS_HANDSHAKE):
            scheme, stream, ahead = "https", await client.end_tls(stream, ahead, address), b""
        origin = f"{scheme}://{url.netloc.removesuffix(f':{DEFAULT_PORTS[scheme]}')}"

        async def handle(inner: Connection, request: h11.Request) -> None:
            if not request.target.startswith(b"/"):
                raise Refused("a request inside a tunnel must name a path")
            await self._relay(client, inner, request, origin + request.target.decode("latin-1"))

        async with stream:
            return await self._converse(Connection(stream, ahead), handle)

    async def _relay(self, client: Client, connection: Connection, request: h11.Request, url: str) -> None:
        self._in_flight += 1
        try:
            await client.relay(connection, request, url)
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
