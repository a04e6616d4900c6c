"""Noticing that an agent talks to a model that we do not see, while its person can still act on it."""

import contextlib
import os
import re
from pathlib import Path

import psutil
import trio

from sidecar.intercept import hosts
from sidecar.intercept.hosts import Host
from sidecar.run import Run

PROMPT_BYTES = 4096  # sent in one go. A TLS handshake, or an ordinary request, is smaller
STREAMED_PIECES = 20
_PIECE_BYTES = 1200  # a download fills its packets
_MODEL_REQUEST = re.compile(
    rb"POST \S*(/chat/completions|/v1/(messages|responses)|:(streamG|g)enerateContent)(\?\S*)? HTTP"
)
_LOOK_SECONDS = (0.5, 10.0)  # at first, and at most


class Watch:
    """In a tunnel only sizes show: a model is sent much at once, and answers in many small pieces."""

    def __init__(self, run: Run, host: Host, *, is_our_port: bool = False) -> None:
        self._run, self._host = run, host
        self._is_settled = (
            is_our_port
            or hosts.serves_no_model(host.name)
            or any(
                Host(*each).covers(host.name, host.port or 0)
                for each in run.registration.hosts  # in `pass_through`
            )
        )
        self._in_one_go = 0
        self._pieces: int | None = None  # of the answer to something of a prompt's size

    def sent(self, data: bytes | bytearray) -> None:
        if not self._is_settled:
            self._in_one_go += len(data)
            if _MODEL_REQUEST.match(data):
                self._tell()
            elif self._in_one_go >= PROMPT_BYTES:
                self._pieces = 0
                if _sees_no_model(self._run) or hosts.suggests_models(self._host.name):
                    self._tell()

    def received(self, data: bytes | bytearray) -> None:
        self._in_one_go = 0
        if self._pieces is not None and not self._is_settled:
            self._pieces = self._pieces + 1 if len(data) < _PIECE_BYTES else 0
            if self._pieces >= STREAMED_PIECES:
                self._tell()

    def _tell(self) -> None:
        self._is_settled = True
        _notify(self._run, f"{self._host} seems to serve a model", _add_to_hosts(self._run, self._host))


async def watch_connections(run: Run, own_port: int, nested: Path) -> None:
    """Until a model request passes, look for a connection of the agent's that goes round us and lasts.

    `nested` exists once a run inside this one serves the agent.
    """
    pause, before = _LOOK_SECONDS[0], set[Host]()
    while True:
        await trio.sleep(pause)
        if not _sees_no_model(run) or nested.exists():
            return
        peers = await trio.to_thread.run_sync(_peers, abandon_on_cancel=True)
        for peer in (peer for peer in peers & before if peer.port != own_port):
            # In a terminal it may be idle, and connected to an editor or a database.
            if hosts.is_usual_port(peer.port) or not run.registration.in_terminal:
                fix = _add_to_hosts(run, peer) if peer.is_local else "have it use HTTPS_PROXY"
                if peer.is_local and any(Host(*host) == peer for host in run.registration.hosts):
                    fix = hosts.LOOPBACK_ALIAS.format(port=peer.port)  # it is listed, and still left out
                _notify(run, f"no model request has passed, and the agent talks to {peer} directly", fix)
                return
        pause, before = _LOOK_SECONDS[0] if peers - before else min(pause * 1.2, _LOOK_SECONDS[1]), peers


def _peers() -> set[Host]:
    """What the launcher's other children are connected to, but for each other."""
    found, own_ports = set(), set()
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(os.getppid()).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                for each in process.net_connections("tcp") if process.pid != os.getpid() else ():
                    own_ports.add(each.laddr.port)
                    if each.raddr and each.status == psutil.CONN_ESTABLISHED:
                        found.add(Host(each.raddr.ip.removeprefix("::ffff:"), each.raddr.port))
    return {peer for peer in found if not (peer.is_local and peer.port in own_ports)}


def _sees_no_model(run: Run) -> bool:
    """A shell of the service's runs many programs, and perhaps no agent."""
    return run.registration.folder is not None and not run.tally["requests"]


def _add_to_hosts(run: Run, host: Host) -> str:
    names = ("localhost", "127.0.0.1") if host.is_local else (host.name,)
    added = (str(Host(name, None if host.port == 443 else host.port)) for name in names)
    again = "start it again" if run.registration.folder else 'run eval "$(sidecar env)" again'
    return f"run `sidecar set hosts '{','.join([*run.settings(None).hosts, *added])}'` and {again}"


def _notify(run: Run, sign: str, fix: str) -> None:
    run.notify(f"{sign}. What goes there is not protected: {fix}", again_at_exit=True)
