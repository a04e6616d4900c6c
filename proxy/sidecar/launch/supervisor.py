"""The launcher while the agent runs: it attends the terminal, and keeps a proxy alive."""

import contextlib
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import trio

from sidecar import paths
from sidecar.launch.link import Link, State
from sidecar.launch.private_folder import NESTED
from sidecar.launch.proxy_process import ProxyProcess
from sidecar.launch.terminal import Agent
from sidecar.launch.terminal.process import InPty
from sidecar.registration import Registration

MAX_CRASHES_A_MINUTE = 5
SECONDS_TO_EXIT = 9  # a memory may still be on its way to Engram


class _Keeper:
    """Replaces a proxy that dies. The port, the token and the CA stay, so the agent's retry succeeds."""

    def __init__(self, listening: socket.socket, proxy: ProxyProcess, registration: Registration) -> None:
        self._listening = listening
        self._registration = registration
        self.proxy = proxy
        self.is_needed = True
        self.notice: str | None = None

    async def keep(self, link: Link) -> None:
        crashes: list[float] = []
        while True:
            with contextlib.suppress(trio.BrokenResourceError):
                async with trio.SocketStream(trio.socket.from_stdlib_socket(self.proxy.link)) as stream:
                    await link.serve(stream, self._registration)
            if not self.is_needed:
                return
            if -self.proxy.stop(patience=1) not in (signal.SIGKILL, signal.SIGTERM):
                now = trio.current_time()
                crashes = [when for when in [*crashes, now] if now - when < 60]
            if len(crashes) == MAX_CRASHES_A_MINUTE:
                self.notice = f"the proxy kept failing: see {paths.state_path() / 'sidecar.log'}"
                self._listening.close()  # an error is better than a request that waits for ever
                return
            self.notice = "the proxy was restarted"
            self.proxy = ProxyProcess(self._listening)


def supervise(
    agent: Agent,
    registration: Registration,
    listening: socket.socket,
    proxy: ProxyProcess,
    project: Path | None,
    private_folder: Path,
) -> tuple[int, State]:
    """Returns the agent's return code, and the run's last state."""
    keeper = _Keeper(listening, proxy, registration)

    async def attend() -> tuple[int, State]:
        link, wait = _attendance(agent, registration.env, project, private_folder)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keeper.keep, link)
            returncode = await wait()
            keeper.is_needed = False
            nested_runs = int((private_folder / NESTED).exists())  # now, as the proxy removes the folder
            state = await link.finish()
            nursery.cancel_scope.cancel()
        state.tally["nested_runs"] = nested_runs
        state.notices += filter(None, [keeper.notice])
        keeper.proxy.stop(SECONDS_TO_EXIT if state.tally.get("requests") else 0)
        return returncode, state

    try:
        return trio.run(attend)
    finally:
        keeper.proxy.stop()


def _attendance(
    agent: Agent, env: Mapping[str, str], project: Path | None, private_folder: Path
) -> tuple[Link, Callable[[], Awaitable[int]]]:
    """The link to the proxy, and how to wait for the agent's return code."""
    if not isinstance(agent, InPty):
        return Link(None), lambda: trio.to_thread.run_sync(agent.wait, abandon_on_cancel=True)
    from sidecar.launch.terminal.interactive import Interactive

    interactive = Interactive(agent, env, project, private_folder)
    return interactive.link, interactive.attend
