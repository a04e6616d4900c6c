"""Starting the agent, and ending as it ended."""

import contextlib
import os
import resource
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from sidecar.errors import SidecarError
from sidecar.launch.terminal import leader, tty
from sidecar.launch.terminal.in_pty import InPty
from sidecar.launch.terminal.piped import Piped

type Agent = InPty | Piped


@contextlib.contextmanager
def start(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Agent]:
    """In the block the agent runs, and signals sent to us reach it. It forks: start no thread before.

    Leaving the block restores the terminal, and ends the agent if it still runs.
    """
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise SidecarError(f"cannot run {argv[0]}: it is not installed, not on PATH, or not executable")
    early: list[int] = []
    _handle_signals(early.append)
    try:
        agent = InPty(argv, env) if tty.in_terminal() else Piped(argv, env)
    except OSError as error:
        raise SidecarError(f"cannot run {argv[0]}: {os.strerror(error.errno or 0)}") from error
    _handle_signals(agent.send_signal)
    # A script's background job ignores this one, but the agent, which has inherited that, may listen again.
    signal.signal(signal.SIGINT, lambda number, _: agent.send_signal(number))
    for number in early:
        agent.send_signal(number)
    with contextlib.closing(agent):
        yield agent


def _handle_signals(handler: Callable[[int], None]) -> None:
    for number in leader.PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: handler(number))


def exit_like(returncode: int) -> int:
    """The status to exit with. If a signal killed the agent, the same one kills us here: clean up first."""
    try:
        sys.stderr.flush()
    except OSError:  # its reader has gone, which must not change the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), tty.ERRORS)
    if returncode >= 0:
        return returncode
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would hold keys, and replace the agent's
    if -returncode != signal.SIGKILL:
        signal.signal(-returncode, signal.SIG_DFL)
    signal.raise_signal(-returncode)
    return 128 - returncode
