"""Traffic that is none of our business, carried untouched."""

from collections.abc import Mapping

import h11

from sidecar.intercept.dial import Dialler
from sidecar.intercept.hosts import DEFAULT_PORTS
from sidecar.intercept.streams import splice
from sidecar.relay.http import Connection, header

_FOR_THIS_HOP = (b"proxy-authorization", b"proxy-connection", b"connection", b"keep-alive")


async def connect(client: Connection, address: tuple[str, int], env: Mapping[str, str]) -> None:
    """Answer a CONNECT. The server is reached at once, as it may be the one to speak first."""
    dialler = Dialler(env, "http" if address[1] == DEFAULT_PORTS["http"] else "https", *address)
    async with await dialler.next_hop() as server:
        greeting = await dialler.go_through(server)
        await splice(client.stream, await client.detach(), server, greeting)


async def forward(
    client: Connection, request: h11.Request, address: tuple[str, int], env: Mapping[str, str]
) -> None:
    """Pass on a plain HTTP request. The connection then ends, as the next one may be for another server."""
    dialler = Dialler(env, "http", *address)
    headers = [line for line in request.headers.raw_items() if line[0].lower() not in _FOR_THIS_HOP]
    headers += [(b"Connection", b"Upgrade" if header(request, "upgrade") else b"close"), *dialler.proxy_login]
    async with await dialler.next_hop() as server:
        target = request.target
        if not dialler.has_http_proxy:
            await dialler.go_through(server)
            target = b"/" + b"".join(target.split(b"/", 3)[3:])
        head = b"%s %s HTTP/%s\r\n" % (request.method, target, request.http_version)
        head += b"".join(b"%s: %s\r\n" % line for line in headers) + b"\r\n"
        await splice(client.stream, head + client.unread, server, b"")
