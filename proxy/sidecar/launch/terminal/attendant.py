"""Attending the agent: its keys, its output, its stops and its end."""

import contextlib
import os
import signal
from collections.abc import Mapping
from pathlib import Path

import trio

from sidecar.launch.terminal import leader, tty
from sidecar.launch.terminal.link import Link
from sidecar.launch.terminal.process import Agent


class Attendant:
    def __init__(
        self, agent: Agent, env: Mapping[str, str], project: Path | None, private_folder: Path
    ) -> None:
        self._agent = agent
        self.link = Link(None)

    async def attend(self) -> int:
        async with trio.open_nursery() as nursery:
            if (pty := self._agent.pty) is not None:
                nursery.start_soon(self._copy, tty.KEYBOARD, pty)
                nursery.start_soon(self._copy, pty, tty.SCREEN)
            while True:
                await trio.lowlevel.wait_readable(self._agent.leader)
                (status,) = leader.STATUS.unpack(self._agent.leader.recv(leader.STATUS.size))
                if not os.WIFSTOPPED(status):
                    break
                self._agent.send_signal(signal.SIGCONT)
            nursery.cancel_scope.cancel()
        with contextlib.suppress(OSError):
            while pty is not None and (data := os.read(pty, 65536)):
                tty.show(data)
        return os.waitstatus_to_exitcode(status)

    async def _copy(self, source: int, target: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                await trio.lowlevel.wait_readable(source)
                tty.show(os.read(source, 65536), target)
