"""sidecar report: a bug report or feature request, redacted and written to a file. Nothing is sent."""

import argparse
import os
import sys
import time
from pathlib import Path

from sidecar.display import printable
from sidecar.errors import SidecarError

# The parts of each kind of report, by option.
PARTS = {
    "bug": {"happened": "What happened", "expected": "What was expected", "steps": "How to reproduce it"},
    "feature": {
        "wanted": "What is wanted",
        "why": "Why it would help",
        "example": "An example, or how to tell that it is done",
    },
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="[bug|feature] SUMMARY", help="a bug unless it says feature"
    )
    for kind, parts in PARTS.items():
        for option, heading in parts.items():
            parser.add_argument(f"--{option}", default="", metavar="TEXT", help=f"{kind}: {heading.lower()}")
    parser.add_argument("--logs", action="store_true", help="add the end of the log")
    parser.add_argument("--no-diagnostics", action="store_true", help="leave out versions and settings")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="instead of a new file in the state folder"
    )


def run(arguments: argparse.Namespace) -> int:
    from sidecar import paths
    from sidecar.reports import feedback

    words = list(arguments.words)
    is_feature = any(getattr(arguments, option) for option in PARTS["feature"])
    kind = words.pop(0) if words and words[0] in PARTS else "feature" if is_feature else "bug"
    summary = " ".join(words) or _ask("Summary")
    sections = {
        heading: getattr(arguments, option) or _ask(heading) or "(to be filled in)"
        for each, parts in PARTS.items()
        for option, heading in parts.items()
        if each == kind or getattr(arguments, option)
    }
    text = feedback.draft(
        kind, summary, sections, diagnostics=not arguments.no_diagnostics, logs=arguments.logs
    )
    path = (
        arguments.output
        or paths.state_dir() / f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.md"
    )
    try:
        with paths.create(path) as file:
            file.write(text.encode(errors="replace"))
    except OSError as error:
        raise SidecarError(f"cannot write {printable(str(path))}: {error.strerror}") from error
    print(printable(str(path)))
    print("Secrets are hidden, and nothing was sent. Read it before you share it.", file=sys.stderr)
    return 0


def _ask(heading: str) -> str:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return ""
    try:
        return input(f"{heading}: ").strip()
    except EOFError:
        return ""
