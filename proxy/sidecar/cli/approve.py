"""sidecar approve: while this runs, the service puts its approvals and questions to this terminal.

With --check, it trusts the project's own check instead.
"""

import argparse
import os

from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action=argparse.BooleanOptionalAction,
        help="trust the `check` in this project's .sidecar.toml until its text changes, or stop trusting it",
    )


def run(arguments: argparse.Namespace) -> int:
    import trio

    from sidecar.launch import environment, service
    from sidecar.launch.link import Link
    from sidecar.launch.terminal import caller, tty
    from sidecar.launch.terminal.console import Console, with_own_console
    from sidecar.launch.terminal.person import TerminalPerson

    caller.refuse_agent("approve")
    if arguments.check is not None:
        return _trust_check(trusted=arguments.check)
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


def _trust_check(*, trusted: bool) -> int:
    from sidecar import paths, project_check
    from sidecar.display import printable
    from sidecar.ledger.store import Ledger

    if (project := paths.current_project()) is None or not (command := project_check.named(project)):
        raise SidecarError("this project's .sidecar.toml names no `check`: `sidecar doctor` suggests one")
    project_check.set_trust(Ledger.default(), project, command if trusted else None)
    state = (
        "is trusted until its text changes, and runs when the model finishes" if trusted else "is not trusted"
    )
    print(printable(f"`{command}` {state}."))
    return 0
