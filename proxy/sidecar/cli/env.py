"""`sidecar env`"""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from sidecar.launch import environment, service
from sidecar.shell import is_under_run

SHELLS = ("bash", "zsh", "sh", "fish")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Use it as eval "$(sidecar env)", or in fish as: sidecar env | source'
    parser.add_argument("--unset", action="store_true", help="put back what the variables held before")
    parser.add_argument("--shell", choices=SHELLS, help="the syntax to print (default: the calling shell's)")


def run(arguments: argparse.Namespace) -> int:
    if is_under_run(os.environ):  # as when an agent's shell reads a start-up file
        print("sidecar: this shell is under `sidecar run` already, so nothing is changed", file=sys.stderr)
        return 0
    wanted = environment.original(os.environ) if arguments.unset else service.enrol(os.environ)
    statements = _statements(os.environ, wanted, fish=(arguments.shell or _calling_shell()) == "fish")
    sys.stdout.buffer.write(os.fsencode("".join(f"{statement};\n" for statement in statements)))
    return 0


def _calling_shell() -> str:
    parent = psutil.Process(os.getppid()).name().lstrip("-")
    return parent if parent in (*SHELLS, "dash") else Path(os.environ.get("SHELL", "")).name


def _statements(current: Mapping[str, str], wanted: Mapping[str, str], *, fish: bool) -> Iterator[str]:
    for name in sorted(filter(str.isidentifier, current.keys() | wanted.keys())):
        if name not in wanted:
            yield f"set -e {name}" if fish else f"unset {name}"
        elif wanted[name] != current.get(name):
            value = wanted[name]
            yield f"set -gx {name} {_fish_quote(value)}" if fish else f"export {name}={shlex.quote(value)}"


def _fish_quote(value: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"
