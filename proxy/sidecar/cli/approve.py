"""sidecar approve: while this runs, the service puts its approvals and questions to this terminal."""

import argparse
import os

from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    import trio

    from sidecar.launch import environment, service
    from sidecar.launch.link import Link
    from sidecar.launch.terminal import caller, tty
    from sidecar.launch.terminal.console import Console, with_own_console
    from sidecar.launch.terminal.person import TerminalPerson

    caller.refuse_agent("approve")
    if not tty.in_terminal():
        raise SidecarError("`sidecar approve` needs a terminal, with a person at it")

    async def attend(console: Console) -> str:
        link = Link(TerminalPerson(console, environment.original(os.environ)))
        await link.serve(trio.SocketStream(trio.socket.from_stdlib_socket(connection)))
        return "the service has stopped"

    with service.attach() as connection:
        print("Waiting for approvals. Ctrl-C leaves; from then on nothing is approved.", flush=True)
        if trouble := with_own_console(attend):
            raise SidecarError(trouble)
    return 0
