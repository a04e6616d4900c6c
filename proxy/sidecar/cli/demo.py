"""`sidecar demo`"""

import argparse
import io
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It works in a temporary folder, and leaves your settings and state alone."


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from sidecar.demo import screen, stage
    from sidecar.demo.findings import findings

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has a tick
    console = Console()
    console.print(screen.introduction())
    with Console(stderr=True).status("The agent is working"):
        record = stage.play()
    found = findings(record)
    console.print(*map(screen.finding, found), screen.receipt(record))
    return int(any(finding.outcome == "failed" for finding in found))
