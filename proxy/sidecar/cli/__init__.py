"""The `sidecar` command. Each subcommand is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterable

from sidecar.errors import SidecarError

COMMANDS = {
    "run": "run an agent with the sidecar beside it",
    "demo": "see it work, with no key, agent or network",
    "undo": "list what the agent changed in the project, or take it back",
    "serve": "run the long-lived proxy",
    "env": "print the variables that point a shell at the long-lived proxy",
    "service": "install, check or remove the systemd user service",
    "status": "show the settings, and which features are at work",
    "set": "show or change a setting",
    "check": "give the guard's verdict on a command",
    "approve": "answer the service's pending approvals",
    "sh": "run a shell command under the same rules as the wire",
    "stats": "show what was spent and saved",
    "usage": "show quota windows, rate limits and context fill",
    "log": "show the audit trail",
    "top": "watch conversations live",
    "recall": "print an archived output",
    "replay": "show what your own agent logs would have cost",
    "prune": "drop old archives and conversations",
    "memory": "list, search or forget local memories",
    "scratch": "show or clean the scratch folders",
    "tool": "call a tool from the toolbox",
    "mcp": "serve the toolbox over MCP on stdio",
    "skills": "list, show or install skills",
    "models": "rank your models for a role",
    "doctor": "check the set-up, and name the fix for each failure",
    "report": "write a redacted bug report or feature request to a file",
    "completion": "print a completion script for bash, zsh or fish",
}


def build_parser(configured: Iterable[str]) -> argparse.ArgumentParser:
    """Only the commands named are imported, which keeps every start quick."""
    parser = argparse.ArgumentParser(
        prog="sidecar",
        description="Runs beside a coding agent: a smaller bill, no accidents, honest endings.",
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in configured:
            module = importlib.import_module(f"sidecar.cli.{name}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def _require_working_folder() -> None:
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        raise SidecarError("the working folder has been deleted: change to another") from None


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        parser = build_parser(argv[:1])
        arguments = parser.parse_args(argv)
        if arguments.version:
            from importlib.metadata import version

            print(f"sidecar {version('agent-sidecar')}")
        elif "handler" in arguments:
            _require_working_folder()
            status: int = arguments.handler(arguments)
            sys.stdout.flush()
            return status
        else:
            parser.print_help()
    except SidecarError as error:
        print(f"sidecar: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        return 141
    except OSError as error:
        print(f"sidecar: {error.filename or 'system'}: {error.strerror or error}", file=sys.stderr)
        return 2
    return 0
