"""The proxy's process: beside one agent while its launcher lives, or as the service of many shells."""

import contextlib
import functools
import hashlib
import hmac
import os
import signal
import socket
import sys
from pathlib import Path

import h11
import msgspec
import psutil
import trio
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sidecar import paths
from sidecar.connection import Connection, header
from sidecar.display import printable
from sidecar.errors import Refused, StateError
from sidecar.intercept import LOOPBACK, unseen
from sidecar.intercept.port import Interceptor, Port
from sidecar.jsonio import utf8
from sidecar.launch import autostart, link, private_folder, service
from sidecar.ledger.store import Ledger
from sidecar.logs import log
from sidecar.registration import Registration
from sidecar.run import Run

MAX_SHELLS = 1000  # past this, the one that has been idle longest is kept on disk only
MAX_REGISTRATION_BYTES = 8 << 20
SECONDS_TO_DRAIN = 600
IDLE_SECONDS = 3600
_NONCE_BYTES = 12


async def serve_run(listening: socket.socket, ledger: Ledger) -> None:
    launcher = link.Channel(trio.SocketStream(trio.socket.from_stdlib_socket(_take_stdin())))
    if not (first := await anext(launcher, None)):
        private_folder.sweep()  # the launcher was killed before it could name its own
        return
    registration = msgspec.convert(first[1], Registration)
    assert registration.private_folder
    folder = Path(registration.private_folder)
    async with trio.open_nursery() as work:
        interceptor = Interceptor(Run(registration, ledger, work))
        port = Port({registration.token: interceptor}.get)
        async with trio.open_nursery() as linked:
            await linked.start(link.serve, interceptor.run, launcher)
            work.start_soon(port.serve, listening, work)
            work.start_soon(interceptor.warm_up)
            work.start_soon(
                unseen.watch_connections,
                interceptor.run,
                listening.getsockname()[1],
                folder / private_folder.NESTED,
            )
            work.start_soon(trio.to_thread.run_sync, private_folder.sweep)
        private_folder.remove(folder)  # a launcher that was killed cannot
        work.cancel_scope.cancel()


def _take_stdin() -> socket.socket:
    """No program that we start may inherit the link: the launcher would not see us die."""
    launcher = socket.socket(fileno=os.dup(0))
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return launcher


class Shells:
    """The registered shells, and the control routes by which they come."""

    def __init__(self, key: bytes, port: int, folder: Path, ledger: Ledger, background: trio.Nursery) -> None:
        self._key = key
        self._port = port
        self._folder = folder
        self._ledger = ledger
        self._background = background
        self._interceptors: dict[str, Interceptor] = {}  # by token, the most lately used last
        self._approvers = link.Approvers()

    def find(self, token: str) -> Interceptor | None:
        if interceptor := self._interceptors.pop(token, None):
            self._interceptors[token] = interceptor
        elif registration := _unseal(token):
            interceptor = self._admit(registration)
        return interceptor

    async def rest_idle_ones(self) -> None:
        """We are not told when a shell ends, and its conversations would stay in memory for good."""
        while True:
            await trio.sleep(IDLE_SECONDS / 4)
            for interceptor in self._interceptors.values():
                interceptor.rest_if_idle(IDLE_SECONDS)

    async def control(self, connection: Connection, request: h11.Request) -> None:
        route = [request.method.decode(), *request.target.decode("latin-1").split("/")[2:]]
        has_key = hmac.compare_digest(header(request, service.KEY_HEADER).encode(), self._key.hex().encode())
        match route:
            case ["GET", "hello", nonce]:
                await connection.respond(200, body=service.proof(self._key, self._port, nonce))
            case _ if not has_key:
                raise Refused("only the user who started this proxy may do that", status=403)
            case ["GET", "shells", token] if self.find(token):
                await connection.respond(200)
            case ["POST", "shells"]:
                self._register(await connection.read_body(MAX_REGISTRATION_BYTES))
                await connection.respond(200, body=os.fsencode(self._folder))
            case ["GET", "approvals"]:
                await connection.detach(101, [("connection", "upgrade"), ("upgrade", "sidecar")])
                await connection.stream.receive_some(1)
                await self._approvers.attach(connection.stream)
            case _:
                raise Refused("not found", status=404)

    def _register(self, body: bytes) -> None:
        try:
            registration = Registration.decode(body)
        except ValueError as error:
            raise Refused("that is not a registration") from error
        try:
            _seal(registration)
        except OSError as error:
            log.warning("a restart will lose this shell", cause=error.strerror)
        self._admit(registration)

    def _admit(self, registration: Registration) -> Interceptor:
        registration.private_folder = str(self._folder)
        interceptor = Interceptor(Run(registration, self._ledger, self._background))
        interceptor.run.on_change = functools.partial(_show_reminders, interceptor.run)
        if not self._interceptors:  # what is loaded for one serves them all
            self._background.start_soon(interceptor.warm_up)
        self._interceptors[registration.token] = interceptor
        self._approvers.add(interceptor.run)
        if len(self._interceptors) > MAX_SHELLS:
            del self._interceptors[next(iter(self._interceptors))]
        log.info("shell registered", shells=len(self._interceptors))
        return interceptor


def _show_reminders(run: Run) -> None:
    """A shell has no exit line, so what must not be missed goes to its terminal."""
    while run.reminders and run.registration.terminal:
        line = utf8(f"\r\nsidecar: {printable(run.reminders.pop(0))}\r\n")
        with contextlib.suppress(OSError):
            device = os.open(run.registration.terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            with os.fdopen(device, "wb", buffering=0) as terminal:
                terminal.write(line)


def _vault(token: str) -> tuple[Path, AESGCM]:
    """A registration holds a shell's keys. It is encrypted by the token, which we store nowhere."""
    derived = hashlib.sha512(utf8(token)).digest()
    return service.folder() / f"shell-{derived[32:48].hex()}", AESGCM(derived[:32])


def _seal(registration: Registration) -> None:
    (file, cipher), nonce = _vault(registration.token), os.urandom(_NONCE_BYTES)
    paths.write_private(file, nonce + cipher.encrypt(nonce, registration.encode(), None))


def _unseal(token: str) -> Registration | None:
    file, cipher = _vault(token)
    try:
        sealed = file.read_bytes()
        return Registration.decode(cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))
    except (OSError, ValueError, InvalidTag):
        return None


def _forget_shells_of_earlier_boots() -> None:
    for file in service.folder().glob("shell-*"):
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < psutil.boot_time():
                file.unlink()


async def serve_shells(listening: socket.socket, ledger: Ledger) -> None:
    """Until SIGTERM or SIGINT. Replies that are under way may then finish, unless a second signal comes."""
    number = listening.getsockname()[1]
    key = _announce(number)
    _forget_shells_of_earlier_boots()
    # Shells name this folder in their variables, so the next process on this port has the same one.
    with (
        private_folder.renew(service.folder() / f"private-{number}") as folder,
        trio.open_signal_receiver(*_stop_signals()) as signals,
    ):
        async with trio.open_nursery() as work:
            shells = Shells(key, number, folder, ledger, work)
            work.start_soon(shells.rest_idle_ones)
            port = Port(shells.find, shells.control)
            async with trio.open_nursery() as accepting:
                accepting.start_soon(port.serve, listening, work)
                autostart.notify("READY=1")
                log.info("listening", address=f"{LOOPBACK}:{number}")
                if sys.stderr.isatty():
                    print('sidecar: ready. In another shell: eval "$(sidecar env)"', file=sys.stderr)
                await anext(signals)
                accepting.cancel_scope.cancel()
            autostart.notify("STOPPING=1")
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
        service.folder().mkdir(mode=0o700, exist_ok=True)
        paths.write_private(service.port_file(), str(port).encode())
        with contextlib.suppress(FileNotFoundError):
            if key := service.key_file().read_bytes():
                return key
        paths.write_private(service.key_file(), key := os.urandom(32))
    except OSError as error:
        raise StateError(f"cannot write to {service.folder()}: {error.strerror}") from error
    return key
