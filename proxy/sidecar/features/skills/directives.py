"""Live directives: each !`command` in a skill is replaced by that command's output."""

import re
import shlex
from pathlib import Path

import msgspec
import trio

from sidecar.bounded import run_bounded
from sidecar.display import fenced
from sidecar.verdicts import Situation, judge_command

SECONDS = 10
MAX_OUTPUT_BYTES = 16_384
MAX_DIRECTIVES = 16
_DIRECTIVE = re.compile(r"(?<![\\`\w])!`([^`\n]+)`")


def commands_in(text: str) -> list[str]:
    return list(dict.fromkeys(_DIRECTIVE.findall(text)))


def left_to_the_model(text: str) -> str:
    return _DIRECTIVE.sub(r"[run this yourself: `\1`]", text)


async def expand(text: str, situation: Situation, folder: Path | None, *, is_trusted: bool) -> str:
    """Whatever goes wrong becomes a marker in the text. The output is not redacted."""
    outputs: dict[str, str] = {}

    async def replace(command: str) -> None:
        if not is_trusted:
            outputs[command] = "[blocked: the user has not trusted this repository's skill]"
        elif reason := _objection(command, situation, folder):
            outputs[command] = f"[blocked: {reason}]"
        else:
            outputs[command] = await _output(command, situation, folder)

    async with trio.open_nursery() as nursery:
        for command in commands_in(text)[:MAX_DIRECTIVES]:
            nursery.start_soon(replace, command)
    # Popped, so that a command that is named many times cannot multiply its output.
    past_limit = f"[not run: shown above, or past the limit of {MAX_DIRECTIVES} commands]"
    return _DIRECTIVE.sub(lambda found: outputs.pop(found[1], past_limit), text)


def _objection(command: str, situation: Situation, folder: Path | None) -> str | None:
    if folder is None:
        return "the project's folder is not known"
    if not command.strip() or re.search(r"[;|&$<>(){}\0]", command):
        return "there is no shell here, so only one plain command can run"
    settings = msgspec.structs.replace(situation.settings, mode="read-only")
    verdict = judge_command(command, Situation(settings, situation.env, situation.places, situation.folders))
    if verdict.decision == "allow":
        return None
    return (
        "only commands that are known to change nothing run"
        if verdict.rule == "read-only"
        else verdict.reason
    )


async def _output(command: str, situation: Situation, folder: Path | None) -> str:
    env = {**situation.env, "GIT_OPTIONAL_LOCKS": "0"}  # or `git status` rewrites the index
    try:
        argv = shlex.split(command, comments=True)
        finished = await run_bounded(argv, env, folder, seconds=SECONDS, max_bytes=MAX_OUTPUT_BYTES)
    except (OSError, ValueError, IndexError) as error:
        return f"[could not start: {getattr(error, 'strerror', 'the command cannot be read')}]"
    output = finished.output.rstrip()
    shown = f"\n{fenced(output)}\n" if output else "[no output]"
    if finished.status is None:
        return f"{shown}[stopped after {SECONDS} s]"
    return f"{shown}[exit code {finished.status}]" if finished.status else shown
