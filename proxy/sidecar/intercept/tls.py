"""Ending a client's TLS with mitmproxy. Its layers do no I/O, so trio drives them with no thread between.

mitmproxy documents its hooks, but not its layers. Only this file touches them, and tests/port/test_tls.py
holds all that it expects of them.
"""

import contextlib
import functools
from collections.abc import Callable

import trio
from mitmproxy import connection, options, tls
from mitmproxy.proxy import commands, context, events, layer
from mitmproxy.proxy.layers.tls import ClientTLSLayer
from OpenSSL import SSL

from sidecar.intercept.authority import Authority
from sidecar.logs import log

_OPTIONS = options.Options()


class ModelHosts:
    """The mitmproxy addon: it stands in for model hosts, with certificates from one client's CA."""

    def __init__(self, authority: str, notify: Callable[[str], None]) -> None:
        self._issue = functools.lru_cache(64)(Authority.load(authority.encode()).issue)
        self._notify = notify

    def tls_start_client(self, data: tls.TlsData) -> None:
        key, certificate = self._issue(_host(data))
        data.ssl_conn = SSL.Connection(_server_context())
        data.ssl_conn.use_certificate(certificate)
        data.ssl_conn.use_privatekey(key)
        data.ssl_conn.set_accept_state()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        distrusted = "does not trust" in (data.conn.error or "")
        log.info("handshake failed", host=_host(data), distrusted=distrusted)
        if distrusted:
            self._notify(
                f"a program refused the sidecar's certificate for {_host(data)}: have it trust $SSL_CERT_FILE"
            )


def _host(data: tls.TlsData) -> str:
    assert data.context.server.address
    return data.context.server.address[0]


@functools.cache
def _server_context() -> SSL.Context:
    server = SSL.Context(SSL.TLS_SERVER_METHOD)
    server.set_min_proto_version(SSL.TLS1_2_VERSION)
    server.set_alpn_select_callback(
        lambda _, offered: b"http/1.1" if b"http/1.1" in offered else SSL.NO_OVERLAPPING_PROTOCOLS
    )
    return server


class _Plaintext(layer.Layer):
    """The layer inside TLS, which keeps what the client said until it is asked for."""

    def __init__(self, context: context.Context) -> None:
        super().__init__(context)
        self.received = bytearray()
        self.ended = False

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.DataReceived):
            self.received += event.data
        self.ended |= isinstance(event, events.ConnectionClosed)
        yield from ()


class TlsStream(trio.abc.Stream):
    """The plain text of a connection to `address`. `ahead` is what the client has sent so far."""

    def __init__(
        self, transport: trio.abc.Stream, ahead: bytes, address: tuple[str, int], addon: ModelHosts
    ) -> None:
        self.transport_stream = transport
        self._addon = addon
        self._unsent = bytearray()
        self._sending = trio.StrictFIFOLock()
        self._client = connection.Client(
            peername=("", 0), sockname=("", 0), state=connection.ConnectionState.OPEN
        )
        layers = context.Context(self._client, _OPTIONS)
        layers.server.address = address
        self._plaintext = _Plaintext(layers)
        self._tls = ClientTLSLayer(layers)
        self._tls.child_layer = self._plaintext
        self._obey(self._tls.handle_event(events.Start()))
        self._obey(self._tls.handle_event(events.DataReceived(self._client, ahead)))

    async def receive_some(self, max_bytes: int | None = None) -> bytearray:
        received = self._plaintext.received
        await trio.lowlevel.checkpoint_if_cancelled()
        while not received:
            if self._unsent:
                with trio.CancelScope(shield=True):  # half a record would break the connection
                    await self._flush()
            if self._plaintext.ended or not (data := await self.transport_stream.receive_some(max_bytes)):
                break
            self._obey(self._tls.handle_event(events.DataReceived(self._client, bytes(data))))
        taken = received[:max_bytes]
        del received[:max_bytes]
        return taken

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._obey(self._tls.send_data(bytes(data)))
        await self._flush()

    async def wait_send_all_might_not_block(self) -> None:
        await self.transport_stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        async with self.transport_stream:
            if self._client.tls_established:
                with trio.move_on_after(1), contextlib.suppress(SSL.Error, trio.BrokenResourceError):
                    self._tls.tls.shutdown()
                    self._obey(self._tls.tls_interact())
                    await self._flush()

    def _obey(self, orders: layer.CommandGenerator[None]) -> None:
        for command in list(orders):
            if isinstance(command, commands.SendData):
                self._unsent += command.data
            elif isinstance(command, commands.CloseConnection):
                self._plaintext.ended = True
            elif isinstance(command, commands.StartHook):
                if hook := getattr(self._addon, command.name, None):
                    hook(*command.args())
                self._obey(self._tls.handle_event(events.HookCompleted(command)))

    async def _flush(self) -> None:
        async with self._sending:
            data, self._unsent = self._unsent, bytearray()
            await self.transport_stream.send_all(data)
