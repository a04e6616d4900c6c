"""One admitted client of the port, with the relay and the TLS that serve it."""

import functools
import importlib.util
import sys
from typing import TYPE_CHECKING

import h11
import trio

from sidecar.intercept.admission import Admission
from sidecar.intercept.hosts import Host
from sidecar.ledger.store import Ledger
from sidecar.relay.http import Connection, header
from sidecar.relay.server import Relay
from sidecar.run import Run

if TYPE_CHECKING:
    from sidecar.intercept.tls import ModelHosts


class Client:
    def __init__(self, admission: Admission, ledger: Ledger, background: trio.Nursery) -> None:
        self._admission = admission
        self.run = Run(admission.registration, ledger, background)
        self._last_request = trio.current_time()

    @functools.cached_property
    def _relay(self) -> Relay:
        return Relay(self.run)  # most shells that register never start an agent

    @functools.cached_property
    def _addon(self) -> "ModelHosts":
        from sidecar.intercept.tls import ModelHosts

        return ModelHosts(self._admission.authority, self.run.notify)

    async def warm_up(self) -> None:
        """Load what the first request will need, while the agent is still starting."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._relay.warm_up)
            if self._admission.expects_tls:
                await _load_tls()

    def rest_if_idle(self, seconds: float) -> None:
        """Let go of the conversations in memory. The ledger brings them back, as after a restart."""
        if trio.current_time() - self._last_request > seconds:
            vars(self).pop("_relay", None)

    def is_model_host(self, name: str, port: int) -> bool:
        """One that is wholly in `pass_through` is not: its clients may need HTTP/2, or their own roots."""
        is_known = any(host.covers(name, port) for host in self._admission.hosts)
        return is_known and not self._relay.is_listed(f"https://{Host(name, port)}/")

    async def end_tls(
        self, stream: trio.abc.Stream, ahead: bytes, address: tuple[str, int]
    ) -> trio.abc.Stream:
        await _load_tls()
        from sidecar.intercept.tls import TlsStream

        return TlsStream(stream, ahead, address, self._addon)

    async def relay(self, connection: Connection, request: h11.Request, url: str) -> None:
        self._last_request = trio.current_time()
        if header(request, "user-agent").lower().startswith(self._admission.agents_with_rules):
            known = self.run.registration
            known.checks_commands = known.asks_before_writing = known.limits_reading = True
        await self._relay.handle(connection, request, url)


async def _load_tls() -> None:
    await trio.to_thread.run_sync(_import_tls)


@functools.cache
def _import_tls() -> None:
    # The package of layers would import every one of them, QUIC and HTTP/2 among them: 60 ms and 8 MB.
    layers = importlib.util.find_spec("mitmproxy.proxy.layers")
    assert layers
    sys.modules.setdefault(layers.name, importlib.util.module_from_spec(layers))
    importlib.import_module("sidecar.intercept.tls")
