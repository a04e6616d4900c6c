"""`sidecar_recall`: the way back to whatever was cut."""

from collections.abc import Iterable

import trio

from sidecar.conversation import Call, Tool
from sidecar.errors import SidecarError
from sidecar.features.base import Answer, Feature, Request
from sidecar.features.savings import ageing, summary
from sidecar.ledger import archive
from sidecar.ledger.selection import part_of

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


def _from_history(request: Request, archive_id: str) -> str | None:
    """An original that has been pruned, for as long as the agent still carries it."""
    for turn in request.turns:
        for result in turn.results:
            if result.facts.get("archived") == archive_id:
                return ageing.original_of(request, result)
        for argument in turn.shortened:
            if archive.id_of(argument) == archive_id:
                return argument
    if archive.pointer(archive_id) in request.conversation.summary[-100:]:
        return summary.transcript(request, [turn for turn in request.turns if turn.is_summarised])
    return None


def _answer(request: Request, call: Call) -> str:
    archive_id, grep, lines = (_argument(call, name) for name in ("id", "grep", "lines"))
    held = archive.get(request.run.ledger, archive_id.strip()) or _from_history(request, archive_id.strip())
    found = part_of(held, archive_id, lines, grep)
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
        return [TOOL] if request.settings.shrink == "on" else []

    async def serve(self, request: Request, call: Call) -> Answer:
        try:
            text = await trio.to_thread.run_sync(_answer, request, call)
        except SidecarError as error:
            return Answer(f"Cannot recall: {error}.", is_error=True)
        request.audit("recalled", id=_argument(call, "id"), chars=len(text))
        return Answer(text)
