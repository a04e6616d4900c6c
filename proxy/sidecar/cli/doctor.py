"""`sidecar doctor`"""

import argparse
import json
import os

from sidecar.display import printable
from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="for programs")
    parser.add_argument(
        "--live",
        nargs="?",
        const="",
        metavar="AGENT",
        help="after asking, try a tiny task with your own login",
    )


def run(arguments: argparse.Namespace) -> int:
    import trio

    from sidecar.launch.doctor import Doctor

    if arguments.live is None:
        findings = trio.run(Doctor(dict(os.environ)).examine)
    else:
        from sidecar.launch import live

        command = live.command_for(arguments.live, os.environ)
        if not live.is_agreed(command):
            raise SidecarError("nothing was run")
        findings = live.examine(command, os.environ)
    is_well = all(finding.status != "fail" for finding in findings)
    if arguments.json:
        print(json.dumps({"ok": is_well, "checks": [finding._asdict() for finding in findings]}, indent=2))
    else:
        width = max(len(finding.name) for finding in findings)
        for name, status, detail, fix in findings:
            print(printable(f"{status:<4}  {name:<{width}}  {detail}" + (f". Fix: {fix}" if fix else "")))
    return 0 if is_well else 1
