"""`sidecar_recall`: the way back to whatever was cut, and the upkeep of the archive behind it."""

import time
from collections.abc import Iterable

import trio

from sidecar.conversation import Call, Tool
from sidecar.errors import SidecarError, StateError
from sidecar.features.base import Answer, Exchange, Feature, Request
from sidecar.ledger import prune
from sidecar.ledger.selection import select
from sidecar.ledger.store import Ledger

NAME = "sidecar_recall"
MAX_ANSWER_CHARS = 200_000  # more could overflow the context in one step
_PRUNE_CHECK_SECONDS = 3600

# Every request pays for this definition, so it is as short as it can be.
TOOL = Tool(
    NAME,
    'Get cut output: all, by grep regex, or lines "5-40".',
    {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("id", "grep", "lines")},
        "required": ["id"],
    },
)


def pointer(archive_id: str) -> str:
    return f'{NAME}(id="{archive_id}")'


def _answer(ledger: Ledger, call: Call) -> str:
    archive_id, grep, lines = (_argument(call, name) for name in ("id", "grep", "lines"))
    found = select(ledger, archive_id, lines, grep)
    parts: list[str] = []
    room = MAX_ANSWER_CHARS
    for number, line in found:
        room -= len(line)
        if room < 0 and parts:
            parts.append(f'[stopped before line {number}: go on with lines="{number}-"]')
            break
        parts.append(f"{number}:{line}" if grep else line)
    return "".join(parts) or "No line matches."


def _argument(call: Call, name: str) -> str:
    match call.args.get(name):
        case None:
            return ""
        case [int(first), int(last)]:
            return f"{first}-{last}"
        case value:
            return str(value)


class Recall(Feature):
    name = "recall"
    serves = frozenset({NAME})
    _next_prune = 0.0

    def tools(self, request: Request) -> Iterable[Tool]:
        return [TOOL] if "on" in (request.settings.shrink, request.settings.compact) else []

    async def serve(self, request: Request, call: Call) -> Answer:
        try:
            text = await trio.to_thread.run_sync(_answer, self.run.ledger, call)
        except SidecarError as error:
            return Answer(f"Cannot recall: {error}.", is_error=True)
        request.audit("recalled", id=_argument(call, "id"), chars=len(text))
        return Answer(text)

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_CHECK_SECONDS
            self.run.background.start_soon(
                self._prune, request.settings.archive_days, request.settings.archive_mb
            )

    async def _prune(self, days: int, megabytes: int) -> None:
        try:
            await trio.to_thread.run_sync(
                prune.daily, self.run.ledger, days, megabytes, abandon_on_cancel=True
            )
        except StateError as error:
            self.run.notify(str(error))
