"""For a stock mitmproxy: `mitmdump -s addon.py` hands its model requests to the relay.

mitmproxy ends TLS with its own CA. The relay runs on trio, in a thread, behind a port like any other run's.
"""

import logging
import os
import socket
import threading

import trio
from mitmproxy import connection, ctx, http

from sidecar import logs, settings
from sidecar.intercept import LOOPBACK, hosts
from sidecar.intercept.port import Interceptor, Port
from sidecar.intercept.urls import repoint
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.run import Run

_REAL_URL = "sidecar.url"


class Sidecar:
    def __init__(self) -> None:
        """An error here, as from a broken setting, keeps mitmproxy from starting unprotected."""
        self._hosts = [*hosts.from_setting(settings.load(os.environ, None).settings.hosts), *hosts.shipped()]
        self._registration = Registration(token=os.urandom(16).hex(), env=dict(os.environ), expects_tls=False)
        self._ledger = Ledger.default()
        self._listening = socket.create_server((LOOPBACK, 0))
        self._port = self._listening.getsockname()[1]
        self._is_done = threading.Event()
        self._told: set[str] = set()

    def running(self) -> None:
        ctx.options.connection_strategy = "lazy"  # the relay reaches the provider, by the user's proxy
        logs.configure()
        threading.Thread(target=trio.run, args=[self._serve], daemon=True).start()

    def done(self) -> None:
        self._is_done.set()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if any(host.covers(hosts.canonical(request.pretty_host), request.port) for host in self._hosts):
            flow.metadata[_REAL_URL] = request.url
            request.url = repoint(request.pretty_url, self._port, self._registration.token)
            flow.server_conn = connection.Server(address=None)  # with no upstream proxy in between

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and _REAL_URL in flow.metadata:
            flow.response.stream = True
        self.error(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        """What mitmproxy shows and saves names the provider, and not our token."""
        if url := flow.metadata.pop(_REAL_URL, None):
            flow.request.url = url

    async def _serve(self) -> None:
        with self._listening:  # once it is closed, a request gets an error and not a wait
            async with trio.open_nursery() as work:
                interceptor = Interceptor(run := Run(self._registration, self._ledger, work))
                run.on_change = lambda: self._tell(run.notices)
                work.start_soon(
                    Port({self._registration.token: interceptor}.get).serve, self._listening, work
                )
                work.start_soon(interceptor.warm_up)
                await trio.to_thread.run_sync(self._is_done.wait, abandon_on_cancel=True)
                work.cancel_scope.cancel()

    def _tell(self, notices: list[str]) -> None:
        for notice in set(notices) - self._told:
            self._told.add(notice)
            logging.warning("sidecar: %s", notice)


addons = [Sidecar()]
