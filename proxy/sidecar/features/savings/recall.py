"""`sidecar_recall`: the way back to whatever was cut."""

from collections.abc import Iterable

import trio

from sidecar.conversation import Call, Tool
from sidecar.errors import SidecarError
from sidecar.features.base import Answer, Feature, Request
from sidecar.ledger import archive
from sidecar.ledger.selection import select
from sidecar.ledger.store import Ledger

MAX_ANSWER_CHARS = 200_000  # more could overflow the context in one step

# Every request pays for this definition, so it is as short as it can be.
TOOL = Tool(
    archive.RECALL,
    'Get cut output: all, by grep regex, or lines "5-40".',
    {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("id", "grep", "lines")},
        "required": ["id"],
    },
)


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
    serves = frozenset({archive.RECALL})

    def tools(self, request: Request) -> Iterable[Tool]:
        return [TOOL] if "on" in (request.settings.shrink, request.settings.compact) else []

    async def serve(self, request: Request, call: Call) -> Answer:
        try:
            text = await trio.to_thread.run_sync(_answer, self.run.ledger, call)
        except SidecarError as error:
            return Answer(f"Cannot recall: {error}.", is_error=True)
        request.audit("recalled", id=_argument(call, "id"), chars=len(text))
        return Answer(text)
