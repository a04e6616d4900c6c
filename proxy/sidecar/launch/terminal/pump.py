"""Carrying keys to the agent and its output to the screen, and stopping when it stops."""

import contextlib
import os
import signal
from collections.abc import Callable

import trio

from sidecar.launch.terminal import tty
from sidecar.launch.terminal.console import Console
from sidecar.launch.terminal.keys import Key
from sidecar.launch.terminal.process import InPty
from sidecar.launch.terminal.screen import Screen

_QUEUED_READS = 4096  # for an agent that is slow to read a paste; meanwhile a dialog must still get its keys
_LAST_READS = 256  # at the end: a child that the agent left behind might write for ever
_REPAINT_SECONDS = 0.15
_BACKGROUND_POLL_SECONDS = 0.1


class Pump:
    """By itself it only passes bytes on. A subclass may act on the hooks."""

    def __init__(self, agent: InPty, retitle: Callable[[str], bytes] | None = None) -> None:
        self._agent = agent
        self._screen = Screen(retitle)
        self.console = Console(self._screen, self._repaint)
        self._to_agent, self._queued = trio.open_memory_channel[bytes](_QUEUED_READS)
        self._saw_ctrl_c = False

    async def on_keys(self, data: bytes, keys: list[Key]) -> None:
        await self._to_agent.send(data)

    def on_terminal_taken(self) -> None:
        """At the start, and after `fg`."""

    def on_terminal_left(self) -> None:
        """At the end, and on Ctrl-Z."""

    async def attend(self) -> int:
        """Returns when the agent has ended, with its exit code, or minus the signal that killed it."""
        self.on_terminal_taken()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read_keys)
                nursery.start_soon(self._write_keys)
                nursery.start_soon(self._carry_output)
                while os.WIFSTOPPED(status := await self._next_status()):
                    await self._stop_too()
                    nursery.start_soon(self._take_terminal_back)
                await self.console.close()
                nursery.cancel_scope.cancel()
            await self._drain()
        finally:
            tty.show(self._screen.finish())
            self._leave_terminal()
        returncode = os.waitstatus_to_exitcode(status)
        if returncode == -signal.SIGINT and self._saw_ctrl_c:
            tty.interrupt_job()
        return returncode

    async def _next_status(self) -> int:
        await trio.lowlevel.wait_readable(self._agent.leader)
        return self._agent.next_status()

    async def _read_keys(self) -> None:
        async with contextlib.aclosing(self.console.typed(self._agent.typed_ahead)) as typed:
            async for data, keys in typed:
                self._saw_ctrl_c |= Key("ctrl-c") in keys
                await self.on_keys(data, keys)
        if self._agent.pty is not None:
            trio.lowlevel.notify_closing(self._agent.pty)
            self._agent.hang_up()
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            self._agent.send_signal(signal.SIGHUP)

    async def _write_keys(self) -> None:
        async for data in self._queued:
            with contextlib.suppress(OSError, trio.ClosedResourceError):
                while data and (pty := self._agent.pty) is not None:
                    try:
                        data = data[os.write(pty, data) :]
                    except BlockingIOError:
                        await trio.lowlevel.wait_writable(pty)

    async def _carry_output(self) -> None:
        with contextlib.suppress(OSError, trio.ClosedResourceError):
            while (pty := self._agent.pty) is not None:
                await trio.lowlevel.wait_readable(pty)
                with contextlib.suppress(BlockingIOError):
                    if not await self._show_some():
                        break

    async def _drain(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(_LAST_READS):
                if not await self._show_some():
                    break

    async def _show_some(self) -> bool:
        output = b"" if self._agent.pty is None else os.read(self._agent.pty, 65536)
        await self.console.show(output)
        return bool(output)

    async def _stop_too(self) -> None:
        """The shell waits for our whole process group, as it would for the agent's."""
        async with self.console.turn:
            await self._drain()
            self._leave_terminal()
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(0, signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
            self._take_terminal()
            self._agent.send_signal(signal.SIGCONT)

    async def _take_terminal_back(self) -> None:
        """After `bg`, nothing tells a running job of a later `fg`."""
        while not self._take_terminal():
            await trio.sleep(_BACKGROUND_POLL_SECONDS)

    def _take_terminal(self) -> bool:
        raw_mode = self._agent.raw_mode
        if not raw_mode.is_on and tty.in_foreground():
            raw_mode.enter()
            self._agent.resize()
            self.on_terminal_taken()
        return raw_mode.is_on

    def _leave_terminal(self) -> None:
        if self._agent.raw_mode.is_on:
            self.on_terminal_left()
            self._agent.raw_mode.leave()

    async def _repaint(self) -> None:
        """Agents repaint when their size changes, and ignore a signal that brings no change."""
        self._agent.resize(narrower_by=1)
        await trio.sleep(_REPAINT_SECONDS)
        self._agent.resize()
