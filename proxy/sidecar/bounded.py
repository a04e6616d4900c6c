"""Running a command of the user's own, within limits of time and output."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from sidecar.registration import Confinement
from sidecar.workspace.confinement import entrance

DRAIN_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Finished:
    status: int | None  # None if it ran out of time
    output: str  # stdout and stderr, not redacted


async def run_bounded(
    argv: Sequence[str],
    env: Mapping[str, str],
    folder: Path | None,
    *,
    seconds: float,
    max_bytes: int,
    confinement: Confinement | None = None,
) -> Finished:
    """Too long an output keeps the lines at its start and its end. Raises OSError if nothing can start."""
    with entrance(confinement) as confined:
        process = await trio.lowlevel.open_process(
            argv,
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=confined.enter if confinement else None,
        )
    assert process.stdout
    kept, total, half, status = bytearray(), 0, max_bytes // 2, None

    async def read(stream: trio.abc.ReceiveStream) -> None:
        nonlocal total
        async for chunk in stream:
            total += len(chunk)
            kept.extend(chunk)
            del kept[half:-half]

    async with process.stdout, trio.open_nursery() as nursery:
        nursery.start_soon(read, process.stdout)
        try:
            with trio.move_on_after(seconds):
                status = await process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # and whatever it left running
            with trio.move_on_after(DRAIN_SECONDS, shield=True):
                await process.wait()
        nursery.cancel_scope.relative_deadline = DRAIN_SECONDS
    if total > len(kept):
        # Whole lines only: half a secret would not be recognised.
        start, end = kept[:half].rpartition(b"\n")[0], kept[half:].partition(b"\n")[2]
        kept = start + b"\n[output cut: %d bytes left out]\n" % (total - len(start) - len(end)) + end
    return Finished(status, kept.decode(errors="replace"))
