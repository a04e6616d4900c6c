"""Whether this process was started by an agent, which must not change its own rules."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from sidecar import agents
from sidecar.errors import SidecarError
from sidecar.launch import environment
from sidecar.shell import is_under_run


def is_agents() -> bool:
    """Ancestors count, since a command can clear its own environment but not theirs."""
    return is_under_run(os.environ) or any(_is_agent(argv, env) for argv, env in _ancestors())


def refuse_agent(command: str) -> None:
    if is_agents():
        raise SidecarError(f"an agent cannot use `sidecar {command}`: run it yourself, in another terminal")


def _is_agent(argv: list[str], env: Mapping[str, str]) -> bool:
    if is_under_run(env):
        return True
    # A shell that `sidecar env` has set up is the person's own, so there the agent is known by its name.
    return bool(argv) and environment.CHANGED in env and agents.recognise(argv)[0].name != agents.GENERIC


def _ancestors() -> Iterator[tuple[list[str], dict[str, str]]]:
    import psutil

    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            yield process.cmdline(), process.environ()
