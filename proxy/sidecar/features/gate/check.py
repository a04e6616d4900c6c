"""`--check`: the user's own command, run in the user's own environment when the model finishes."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from sidecar.bounded import run_bounded
from sidecar.errors import SidecarError
from sidecar.features.gate.effects import Effects, read_line
from sidecar.features.gate.facts import Check
from sidecar.run import Run

CHECK_SECONDS = 600
MAX_OUTPUT_BYTES = 200_000
_SHELL_COMPLAINTS = {126: "it cannot be executed", 127: "the command was not found"}


class CannotRun(SidecarError):
    """Nothing that the model could put right, so it is for the person to hear."""


def _environment(run: Run, command: str) -> Mapping[str, str]:
    """The check runs files that the model wrote, so a sudo in those meets the same shims as in its shell."""
    if not run.registration.private_folder or "sudo" in command:
        return run.env
    shims = Path(run.registration.private_folder) / "shims"
    return {**run.env, "PATH": f"{shims}{os.pathsep}{run.env.get('PATH', os.defpath)}"}


async def run_check(run: Run, command: str) -> Check:
    folder = Path(run.registration.folder) if run.registration.folder else None
    shell = shutil.which("bash", path=run.env.get("PATH")) or "/bin/sh"
    try:
        finished = await run_bounded(
            [shell, "-c", command],
            _environment(run, command),
            folder,
            seconds=CHECK_SECONDS,
            max_bytes=MAX_OUTPUT_BYTES,
            confinement=run.registration.confinement,  # it runs files that the model wrote
        )
    except OSError as error:
        raise CannotRun(f"--check could not run: {error.strerror}") from error
    if finished.status in _SHELL_COMPLAINTS:
        raise CannotRun(f"--check could not run `{command}`: {_SHELL_COMPLAINTS[finished.status]}")
    read_line(command, effects := Effects())
    output = finished.output + (f"\n[stopped after {CHECK_SECONDS} s]" if finished.status is None else "")
    check = Check(effects.check or "test", command, output, exit_code=finished.status, scope=effects.scope)
    check.outcome = "passed" if finished.status == 0 else "failed"
    return check
