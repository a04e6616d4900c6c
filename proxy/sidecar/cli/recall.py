"""`sidecar recall`: an archived original, exactly."""

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help='from a notice: sidecar_recall(id="…")')
    parser.add_argument("--lines", metavar="RANGES", help="such as 5-40, 7, 90- or 1-9,20-29")
    parser.add_argument("--grep", metavar="PATTERN", help="only the lines that match a regular expression")
    parser.add_argument("-n", "--number", action="store_true", help="put its number before each line")


def run(arguments: argparse.Namespace) -> int:
    from sidecar import jsonio
    from sidecar.display import printable
    from sidecar.ledger.selection import select
    from sidecar.ledger.store import Ledger

    found = select(Ledger.default(), arguments.id, arguments.lines, arguments.grep)
    text = "".join(f"{number}:{line}" if arguments.number else line for number, line in found)
    sys.stdout.buffer.write(jsonio.utf8(printable(text, keep="\n\t") if sys.stdout.isatty() else text))
    return 0 if found else 1
