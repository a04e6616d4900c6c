"""`sidecar_recall`: the way back to whatever was cut, and the upkeep of the archive behind it."""

import re
import time
from collections.abc import Iterable

import trio

from sidecar import jsonio
from sidecar.conversation import Call, Tool
from sidecar.errors import SidecarError, StateError
from sidecar.features.base import Answer, Context, Exchange, Feature
from sidecar.ledger import archive, prune
from sidecar.ledger.store import Ledger

NAME = "sidecar_recall"
MAX_ANSWER_CHARS = 200_000  # more could overflow the context in one step
MAX_PATTERN_CHARS = 1_000
MAX_RANGES = 100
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
_RANGE = re.compile(r"(\d{1,9})?(?:(-|:|\.\.|–)(\d{1,9})?)?")

type Numbered = list[tuple[int, str]]  # lines, each with its line end, counted from 1


def pointer(archive_id: str) -> str:
    return f'{NAME}(id="{archive_id}")'


def select(ledger: Ledger, archive_id: str, lines: str | None = None, grep: str | None = None) -> Numbered:
    """The lines of an archived text that are in the ranges and match the pattern."""
    text = archive.get(ledger, archive_id.strip())
    if text is None:
        raise SidecarError(f"nothing is archived as {archive_id[:40]!r}: the id is wrong, or it was pruned")
    found = list(enumerate(re.findall(r"[^\n]*\n|[^\n]+", text), 1))
    if lines:
        found = _in_ranges(found, lines)
    return _matching(found, grep) if grep else found


def _in_ranges(found: Numbered, ranges: str) -> Numbered:
    spans = []
    for part in "".join(ranges.split()).strip("[]").split(",", MAX_RANGES):
        match = _RANGE.fullmatch(part)
        if not match or not (match[1] or match[3]):
            raise SidecarError(f"lines must look like 5-40, 7, 90- or 1-9,20-29, not {ranges[:40]!r}")
        first = max(1, int(match[1] or 1))
        last = int(match[3] or max(first, len(found))) if match[2] else first
        if last < first:
            raise SidecarError(f"the range {part} ends before it starts")
        spans.append((first, last))
    chosen: Numbered = []
    for first, last in sorted(spans):
        chosen += found[max(first - 1, chosen[-1][0] if chosen else 0) : last]
    if not chosen:
        raise SidecarError(f"there are only {len(found)} lines")
    return chosen


def _matching(found: Numbered, pattern: str) -> Numbered:
    """RE2 takes linear time whatever the pattern. What is no pattern, such as `f(`, is sought as it is."""
    import re2

    if len(pattern) > MAX_PATTERN_CHARS:
        raise SidecarError(f"a pattern may have at most {MAX_PATTERN_CHARS} characters")
    options = re2.Options()
    options.log_errors = False
    try:
        search = re2.compile(jsonio.utf8(pattern), options).search
    except re2.error:
        literal = [line for line in found if pattern in line[1]]
        if not literal:
            raise SidecarError(
                f"{pattern!r} is not in the text, nor is it a pattern that RE2 takes (no look-around or \\1)"
            ) from None
        return literal
    return [line for line in found if search(jsonio.utf8(line[1].rstrip("\r\n")))]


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

    def tools(self, context: Context) -> Iterable[Tool]:
        return [TOOL] if "on" in (context.settings.shrink, context.settings.compact) else []

    async def serve(self, context: Context, call: Call) -> Answer:
        try:
            text = await trio.to_thread.run_sync(_answer, self.run.ledger, call)
        except SidecarError as error:
            return Answer(f"Cannot recall: {error}.", is_error=True)
        context.audit("recalled", id=_argument(call, "id"), chars=len(text))
        return Answer(text)

    async def settle(self, context: Context, exchanges: list[Exchange]) -> None:
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_CHECK_SECONDS
            self.run.background.start_soon(
                self._prune, context.settings.archive_days, context.settings.archive_mb
            )

    async def _prune(self, days: int, megabytes: int) -> None:
        try:
            await trio.to_thread.run_sync(
                prune.daily, self.run.ledger, days, megabytes, abandon_on_cancel=True
            )
        except StateError as error:
            self.run.notify(str(error))
