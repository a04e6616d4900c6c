"""The launcher's part while the agent runs. With no terminal, that is only to wait and to keep the link."""

from collections.abc import Mapping
from pathlib import Path

import trio

from sidecar.launch.terminal.in_pty import InPty
from sidecar.launch.terminal.link import Link
from sidecar.launch.terminal.process import Agent


class Attendant:
    def __init__(
        self, agent: Agent, env: Mapping[str, str], project: Path | None, private_folder: Path
    ) -> None:
        if isinstance(agent, InPty):
            from sidecar.launch.terminal.interactive import Interactive

            interactive = Interactive(agent, env, project, private_folder)
            self.link, self._wait = interactive.link, interactive.attend
        else:
            self.link = Link(None)
            self._wait = lambda: trio.to_thread.run_sync(agent.wait, abandon_on_cancel=True)

    async def attend(self) -> int:
        """Returns when the agent has ended, with its exit code, or minus the signal that killed it."""
        return await self._wait()
