"""The few lines that a run writes for the person, on stderr."""

import contextlib
import shlex
import sys
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sidecar import paths
from sidecar.agents import Profile
from sidecar.bill import Bill
from sidecar.display import counted, printable
from sidecar.jsonio import utf8

if TYPE_CHECKING:
    from sidecar.launch.link import State

_WELCOME = (
    "first run: for shorter replies try `sidecar set caveman full`, "
    "and for less code `sidecar set ponytail full`; both are off"
)
_NO_REQUESTS = (
    "no model request passed through. If the agent did call a model, name its server with "
    "`sidecar set hosts HOST[:PORT]`; `sidecar doctor` checks the rest"
)
_MAX_REASON_CHARS = 100


def say(lines: Iterable[str]) -> None:
    with contextlib.suppress(OSError):  # the terminal has gone
        for line in lines:
            print(f"sidecar: {printable(line)}", file=sys.stderr, flush=True)


def welcome() -> list[str]:
    return [_WELCOME] if _is_first_time("welcomed") else []


def not_said_before(hints: Iterable[str]) -> list[str]:
    return [hint for hint in hints if _is_first_time(f"hinted-{zlib.crc32(utf8(hint)):08x}")]


def _is_first_time(marker: str) -> bool:
    with contextlib.suppress(OSError):
        (paths.state_path() / marker).touch(mode=0o600, exist_ok=False)
        return True
    return False


def exit_line(state: "State", bill: Bill | None, profile: Profile, argv: Sequence[str]) -> str:
    tally = state.tally
    if not tally.get("requests"):
        why = "a nested run served the agent" if tally.get("nested_runs") else _NO_REQUESTS
        return "; ".join(filter(None, [str(bill or ""), why, *state.reminders]))
    counts = [
        (tally.get("stopped", 0), "command", "stopped"),
        (tally.get("secrets_hidden", 0), "secret", "hidden"),
        (len(state.changed), "file", "changed"),
    ]
    parts = [str(bill or ""), ", ".join(f"{counted(n, noun)} {what}" for n, noun, what in counts if n)]
    if state.verdict in ("accepted", "rejected"):
        reason = textwrap.shorten(state.verdict_reason.replace(";", ","), _MAX_REASON_CHARS, placeholder="…")
        parts.append(f"gate: {state.verdict}" + f" ({reason})" * bool(reason))
    parts = [*([*filter(None, parts)] or [counted(tally["requests"], "request")]), *state.reminders]
    if tally.get("bound_replies"):
        parts.append(f"resume with: sidecar run -- {profile.resume or shlex.quote(argv[0]) + ' …'}")
    return "; ".join(parts)
