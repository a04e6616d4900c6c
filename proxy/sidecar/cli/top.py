"""sidecar top: watch conversations live."""

import argparse
import sys

from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Keys: arrows choose a conversation, Enter opens it, p changes the plot, t the theme, q quits."
    )


def run(arguments: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise SidecarError("top needs a terminal; for text, use `sidecar stats` or `sidecar log --follow`")
    from sidecar.ledger.store import Ledger
    from sidecar.top.app import Top

    app = Top(Ledger.default())
    app.run()
    return app.return_code or 0
