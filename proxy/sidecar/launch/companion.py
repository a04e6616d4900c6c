"""The proxy's process under `sidecar run`: it serves one agent, and lives as long as its launcher."""

import os
import socket
from pathlib import Path

import trio

from sidecar.intercept.client import Client
from sidecar.intercept.port import Port
from sidecar.launch import handover, private_folder
from sidecar.ledger.store import Ledger
from sidecar.relay import link


async def serve(listening: socket.socket, ledger: Ledger) -> None:
    launcher = trio.SocketStream(trio.socket.from_stdlib_socket(_take_stdin()))
    try:
        admission = await handover.receive(launcher)
    except (EOFError, trio.BrokenResourceError):
        private_folder.sweep()  # the launcher was killed before it could name its own
        return
    registration = admission.registration
    async with trio.open_nursery() as work:
        client = Client(admission, ledger, work)
        port = Port({registration.token: client}.get)
        async with trio.open_nursery() as linked:
            await linked.start(link.serve, client.run, launcher)
            work.start_soon(port.serve, listening, work)
            work.start_soon(client.warm_up)
            work.start_soon(trio.to_thread.run_sync, private_folder.sweep)
        assert registration.private_folder
        private_folder.remove(Path(registration.private_folder))  # a launcher that was killed cannot
        work.cancel_scope.cancel()


def _take_stdin() -> socket.socket:
    """No program that we start may inherit the link: the launcher would not see us die."""
    link = socket.socket(fileno=os.dup(0))
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return link
