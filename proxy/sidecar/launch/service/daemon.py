"""The service's process."""

import contextlib
import hmac
import os
import signal
import socket
import sys
from pathlib import Path

import h11
import trio

from sidecar import paths
from sidecar.errors import Refused, StateError
from sidecar.intercept import LOOPBACK
from sidecar.intercept.admission import Admission
from sidecar.intercept.client import Client
from sidecar.intercept.port import Port
from sidecar.launch import private_folder
from sidecar.launch.service import control, systemd
from sidecar.ledger.store import Ledger
from sidecar.logs import log
from sidecar.relay.http import Connection, header
from sidecar.relay.link import Desk

MAX_SHELLS = 1000  # past this, the one that has been idle longest is forgotten
MAX_REGISTRATION_BYTES = 8 << 20
SECONDS_TO_DRAIN = 600
IDLE_SECONDS = 3600


class Shells:
    """The registered shells, and the control routes by which they come."""

    def __init__(self, key: bytes, port: int, folder: Path, ledger: Ledger, background: trio.Nursery) -> None:
        self._key = key
        self._port = port
        self._folder = folder
        self._ledger = ledger
        self._background = background
        self._clients: dict[str, Client] = {}  # by token, the most lately used last
        self._desk = Desk()

    def find(self, token: str) -> Client | None:
        if client := self._clients.pop(token, None):
            self._clients[token] = client
        return client

    async def rest_idle_ones(self) -> None:
        """We are not told when a shell ends, and its conversations would stay in memory for good."""
        while True:
            await trio.sleep(IDLE_SECONDS / 4)
            for client in self._clients.values():
                client.rest_if_idle(IDLE_SECONDS)

    async def control(self, connection: Connection, request: h11.Request) -> None:
        route = [request.method.decode(), *request.target.decode("latin-1").split("/")[2:]]
        has_key = hmac.compare_digest(header(request, control.KEY_HEADER).encode(), self._key.hex().encode())
        match route:
            case ["GET", "hello", nonce]:
                await connection.respond(200, body=control.proof(self._key, self._port, nonce))
            case _ if not has_key:
                raise Refused("only the user who started this proxy may do that", status=403)
            case ["GET", "shells", token] if token in self._clients:
                await connection.respond(200)
            case ["POST", "shells"]:
                self._register(await connection.read_body(MAX_REGISTRATION_BYTES))
                await connection.respond(200, body=os.fsencode(self._folder))
            case ["GET", "approvals"]:
                await connection.detach(101, [("connection", "upgrade"), ("upgrade", "sidecar")])
                await connection.stream.receive_some(1)
                await self._desk.attach(connection.stream)
            case _:
                raise Refused("not found", status=404)

    def _register(self, body: bytes) -> None:
        try:
            admission = Admission.decode(body)
        except ValueError as error:
            raise Refused("that is not a registration") from error
        admission.registration.private_folder = str(self._folder)
        client = Client(admission, self._ledger, self._background)
        if not self._clients:  # what is loaded for one serves them all
            self._background.start_soon(client.warm_up)
        self._clients[admission.registration.token] = client
        self._desk.add(client.run)
        if len(self._clients) > MAX_SHELLS:
            del self._clients[next(iter(self._clients))]
        log.info("shell registered", shells=len(self._clients))


async def serve(listening: socket.socket, ledger: Ledger) -> None:
    """Until SIGTERM or SIGINT. Replies that are under way may then finish, unless a second signal comes."""
    number = listening.getsockname()[1]
    key = _announce(number)
    private_folder.sweep()
    with private_folder.create() as folder, trio.open_signal_receiver(*_stop_signals()) as signals:
        async with trio.open_nursery() as work:
            shells = Shells(key, number, folder, ledger, work)
            work.start_soon(shells.rest_idle_ones)
            port = Port(shells.find, shells.control)
            async with trio.open_nursery() as accepting:
                accepting.start_soon(port.serve, listening, work)
                systemd.notify("READY=1")
                log.info("listening", address=f"{LOOPBACK}:{number}")
                if sys.stderr.isatty():
                    print('sidecar: ready. In another shell: eval "$(sidecar env)"', file=sys.stderr)
                await anext(signals)
                accepting.cancel_scope.cancel()
            systemd.notify("STOPPING=1")
            log.info("stopping")

            async def drain() -> None:
                with trio.move_on_after(SECONDS_TO_DRAIN):
                    await port.drain()
                work.cancel_scope.cancel()

            work.start_soon(drain)
            await anext(signals)
            work.cancel_scope.cancel()


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if under_nohup else [signal.SIGHUP])]


def _announce(port: int) -> bytes:
    """Leave the port where `sidecar env` looks for it. Returns the key, which is made the first time."""
    try:
        control.folder().mkdir(mode=0o700, exist_ok=True)
        paths.write_private(control.port_file(), str(port).encode())
        with contextlib.suppress(FileNotFoundError):
            if key := control.key_file().read_bytes():
                return key
        paths.write_private(control.key_file(), key := os.urandom(32))
    except OSError as error:
        raise StateError(f"cannot write to {control.folder()}: {error.strerror}") from error
    return key
