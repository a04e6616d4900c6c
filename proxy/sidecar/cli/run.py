"""`sidecar run -- AGENT…`"""

import argparse

from sidecar.errors import SidecarError
from sidecar.launch.proxy_process import ProxyProcess, listen


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--check CMD] [--require-accept] -- AGENT [ARGUMENT ...]"
    parser.add_argument("--check", metavar="CMD", help="a command that must pass before the agent may finish")
    parser.add_argument(
        "--require-accept", action="store_true", help="exit with status 3 unless the gate accepts the work"
    )
    parser.add_argument("agent", nargs=argparse.REMAINDER, help="the agent's own command line")


def run(arguments: argparse.Namespace) -> int:
    argv = arguments.agent[1:] if arguments.agent[:1] == ["--"] else arguments.agent
    if not argv:
        raise SidecarError("name the agent to run, as in: sidecar run -- omp")
    with listen() as listening:
        proxy = ProxyProcess(listening)  # first, so that its imports overlap with ours and the agent's
        try:
            from sidecar.launch import launcher, terminal

            returncode = launcher.launch(argv, listening, proxy, arguments.check, arguments.require_accept)
        finally:
            proxy.stop()
    return terminal.exit_like(returncode)
