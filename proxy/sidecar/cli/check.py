"""`sidecar check`: the guard's verdict on a command, which is never run."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar import jsonio, paths, settings
from sidecar.display import printable
from sidecar.errors import SidecarError

if TYPE_CHECKING:
    from sidecar.verdicts import Situation

_MAX_LINE_BYTES = 8 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 0 for allow and 1 for ask or deny; with --jsonl it is 0, or 2 after a bad line."
    )
    parser.add_argument("--jsonl", action="store_true", help='judge lines of {"command": ...} from stdin')
    parser.add_argument("--cwd", metavar="FOLDER", help="judge it as if it ran there")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a shell line, in quotes")


def run(arguments: argparse.Namespace) -> int:
    from sidecar.verdicts import judge_command

    words = arguments.command[arguments.command[:1] == ["--"] :]
    if bool(words) == arguments.jsonl:
        raise SidecarError("give either a command, as in: sidecar check 'rm -rf build', or --jsonl")
    situation = _situation(arguments.cwd)
    if arguments.jsonl:
        return _judge_lines(situation)
    verdict = judge_command(words[0] if len(words) == 1 else shlex.join(words), situation)
    if verdict.decision == "allow":
        print("allow")
        return 0
    print(f"{verdict.decision} ({verdict.rule}): {printable(verdict.reason)}\n{verdict.better}")
    return 1


def _situation(cwd: str | None) -> "Situation":
    from sidecar.verdicts import Situation

    try:
        folder = Path(cwd or ".").expanduser().resolve()
    except OSError as error:
        raise SidecarError(f"the working folder cannot be found: {error.strerror}") from error
    project = paths.project_root(folder, Path.home())
    return Situation.of(os.environ, settings.load(os.environ, project).settings, project, folder)


def _judge_lines(situation: "Situation") -> int:
    """One answer for each line, as soon as it is read. A bad line is denied, and the rest go on."""
    from sidecar.verdicts import Verdict, judge_command

    status = 0
    for number, line in enumerate(iter(_read_line, b""), 1):
        if not line.strip():
            continue
        if (command := _command_in(line)) is None:
            problem = f'line {number} is not UTF-8 JSON like {{"command": "ls"}}, of at most 8 MB'
            print(f"sidecar: {problem}", file=sys.stderr)
            verdict, status = Verdict("deny", "unreadable", problem), 2
        else:
            verdict = judge_command(command, situation)
        answer = {"verdict": verdict.decision, "reason": verdict.message, "rule": verdict.rule}
        sys.stdout.buffer.write(jsonio.dumps(answer) + b"\n")
        sys.stdout.buffer.flush()
    return status


def _read_line() -> bytes:
    line = rest = sys.stdin.buffer.readline(_MAX_LINE_BYTES)
    while len(rest) == _MAX_LINE_BYTES and not rest.endswith(b"\n"):
        line, rest = b"(too long)", sys.stdin.buffer.readline(_MAX_LINE_BYTES)
    return line


def _command_in(line: bytes) -> str | None:
    try:
        fields = jsonio.loads(line)
    except ValueError:
        return None
    command = fields.get("command") if isinstance(fields, dict) else None
    return command if isinstance(command, str) else None
