"""sidecar meridian: start, stop or check Meridian."""

import argparse
import os

from sidecar.errors import SidecarError
from sidecar.launch import environment
from sidecar.ledger.store import Ledger


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["start", "stop", "status"], default="status")


def run(arguments: argparse.Namespace) -> int:
    from sidecar.services.meridian import Meridian

    meridian = Meridian(environment.original(os.environ), Ledger.default())
    health = meridian.health()
    if arguments.action == "stop":
        if health and not meridian.process():
            raise SidecarError(
                f"the sidecar did not start what runs at {meridian.address}, so it is left alone"
            )
        meridian.stop()
        print("Meridian is stopped.")
        return 0
    if arguments.action == "start" and health is None:
        meridian.stop()  # one of ours that no longer answers
        meridian.start()
        health = meridian.health()
    if health is None:
        print(f"Meridian is not running at {meridian.address}. Start it with `sidecar meridian start`.")
    elif not health.is_success:
        print(
            f"{meridian.address} answers {health.status_code}: another program, or a Meridian with no login."
        )
    else:
        print(f"Meridian is running at {meridian.address}. To use it:")
        print(f"  ANTHROPIC_BASE_URL={meridian.address} ANTHROPIC_API_KEY=x sidecar run -- AGENT")
    return 0 if health and health.is_success else 1
