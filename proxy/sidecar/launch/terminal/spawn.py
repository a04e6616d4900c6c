"""A program in a pexpect PTY of the terminal's size, read and written without blocking."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pexpect
import ptyprocess

from sidecar.launch.terminal import tty


class Spawn(pexpect.spawn):  # type: ignore[type-arg]
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        folder: str | None = None,
        keep: Sequence[int] = (),
        prepare: Callable[[], None] | None = None,
    ) -> None:
        self._kept = keep
        program, *arguments = argv
        super().__init__(
            program if arguments else shlex.quote(program),  # pexpect splits a lone word at its spaces
            arguments,
            env=dict(env),  # type: ignore[arg-type]
            cwd=folder,
            preexec_fn=prepare,
            dimensions=tty.size(),
        )
        self.ptyproc.delayafterclose = 0
        os.set_inheritable(self.child_fd, False)
        os.set_blocking(self.child_fd, False)

    def _spawnpty(self, args: list[str], **options: Any) -> Any:
        return ptyprocess.PtyProcess.spawn(args, pass_fds=self._kept, **options)
