"""A program in a pexpect PTY of the terminal's size, read and written without blocking.

pexpect has no option to keep descriptors open, and no way to close a PTY without waiting and signalling.
Those two reach its `PtyProcess`, here and nowhere else.
"""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pexpect
import ptyprocess

from sidecar.launch.terminal import tty


class Spawn(pexpect.spawn):  # type: ignore[type-arg]
    ptyproc: Any

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        echo: bool = True,
        keep: Sequence[int] = (),
        prepare: Callable[[], None] | None = None,
    ) -> None:
        self._kept = keep
        program, *arguments = argv
        super().__init__(
            program if arguments else shlex.quote(program),  # pexpect splits a lone word at its spaces
            arguments,
            env=dict(env),
            echo=echo,
            preexec_fn=prepare,
            dimensions=tty.size(),
        )
        os.set_inheritable(self.child_fd, False)
        os.set_blocking(self.child_fd, False)

    def hang_up(self) -> None:
        """Close the PTY, as a closed window would, and wait for nothing."""
        self.ptyproc.fileobj.close()
        self.ptyproc.closed = self.closed = True

    def _spawnpty(self, args: list[str], **options: Any) -> Any:
        return ptyprocess.PtyProcess.spawn(args, pass_fds=self._kept, **options)
