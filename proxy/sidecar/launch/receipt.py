"""`--receipt`: the outcome of a run as one JSON object, however it ended."""

import contextlib
import json
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar import paths
from sidecar.bill import Bill
from sidecar.errors import SidecarError

if TYPE_CHECKING:
    from sidecar.launch.link import State

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@dataclass(slots=True)
class Outcome:
    """The launcher fills it in as far as the run gets."""

    returncode: int = 2  # negative if a signal ended the agent
    state: "State | None" = None
    bill: Bill | None = field(default_factory=Bill)  # None if the ledger cannot be read
    error: str | None = None
    signals: list[int] = field(default_factory=list)  # that we got; the agent may answer one with any status

    def as_json(self) -> dict[str, object]:
        from sidecar.launch.link import State

        state, bill = self.state or State(), self.bill or Bill(1, unpriced="(the ledger cannot be read)")
        by, reason = state.ending or ("agent", self.error)
        if not state.ending and (set(self.signals) & set(_ENDING_SIGNALS) or self.returncode < 0):
            by = "signal"
        elif not state.ending and self.returncode and self.state is None:
            by = "error"
        return bill.as_json() | {
            "requests": self.bill.requests if self.bill else state.tally.get("requests", 0),
            "unpriced_models": sorted(bill.unpriced),
            "stopped": state.tally.get("stopped", 0),
            "secrets": state.tally.get("secrets_hidden", 0),
            "changed": sorted(state.changed),
            "gate": {"verdict": state.verdict, "reason": state.verdict_reason or None},
            "ended_by": by,
            "reason": reason,
            "exit_status": self.returncode if self.returncode >= 0 else 128 - self.returncode,
        }


@contextlib.contextmanager
def written_to(name: str | None) -> Iterator[Outcome]:
    outcome = Outcome()
    if name is None:
        yield outcome
        return
    file = _cleared(name)
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # until the agent has started
            signal.signal(number, signal.default_int_handler)
    try:
        yield outcome
    except KeyboardInterrupt:
        outcome.returncode = -signal.SIGINT
    except Exception as error:
        outcome.error = str(error) if isinstance(error, SidecarError) else type(error).__name__
        raise
    finally:
        _write(file, (json.dumps(outcome.as_json(), indent=2) + "\n").encode())


def _cleared(name: str) -> Path:
    """A file that cannot be written is reported before anything is spent. An old receipt must not stay."""
    file = Path(name).expanduser().absolute()
    if _is_stream(file):
        return file
    file = file.resolve()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        paths.create(file).close()
        file.unlink()
    except OSError as error:
        raise SidecarError(f"cannot write the receipt to {name!r}: {error.strerror}") from error
    return file


def _is_stream(file: Path) -> bool:
    return str(file).startswith("/dev/") and file.exists() and not file.is_relative_to("/dev/shm")


def _write(file: Path, data: bytes) -> None:
    """The agent may have removed the folder, or left a link that leads out of its confinement."""
    if _is_stream(file):
        with file.open("ab") as stream:
            stream.write(data)
        return
    if file.parent.resolve() != file.parent:
        raise SidecarError(f"the receipt was not written, as {file.parent} has become a link")
    file.parent.mkdir(parents=True, exist_ok=True)
    paths.write_private(file, data)
    os.umask(mask := os.umask(0))
    file.chmod(0o666 & ~mask)
