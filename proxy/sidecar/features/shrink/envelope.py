"""What agents wrap around a tool's output."""

import contextlib
import re
from typing import NamedTuple

from sidecar import jsonio
from sidecar.conversation import Call
from sidecar.features.shrink.rules import pattern, rules

_HEADER = re.compile(
    r"(?:Command: (?s:.*?)\n(?=Chunk ID: ))?"
    r"((?:(?:Chunk ID|Wall time|Exit code|Process|Script|Original token count|Total output).*\n){1,7})"
    r"Output:(?:\n|\Z)"
)
# Ids, counts, and a time of under ten seconds. Exit codes and the ids of running sessions stay.
_IDLE_FIELD = re.compile(r"Chunk ID|Original token count|Wall time:? \d(\.\d+)? ")
# omp's time and Gemini CLI's process group, after the output and before any exit code.
_IDLE_TRAILER = re.compile(
    r"\n\nWall time: \d\.\d+ seconds(?=(\n\nCommand exited with code \d+)?\Z)"
    r"|\nProcess Group PGID: \d+(?=(\n</untrusted_context>)?\Z)"
)
_TRAILER_CHARS = 100
_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"


class Envelope(NamedTuple):
    head: str
    body: str
    first_row: int  # of the body, in the original
    tail: str  # reminders from the agent, which may hold the user's own words


def unwrap(text: str, tool_name: str) -> Envelope:
    head, start = "", 0
    if tool_name.rpartition(".")[2] in rules().headed_tools and (header := _HEADER.match(text)):
        fields = header[1].splitlines(keepends=True)
        head, start = "".join(field for field in fields if not _IDLE_FIELD.match(field)), header.end()
    end = _reminders_start(text, start)
    return Envelope(head, text[start:end], text.count("\n", 0, start) + 1, text[end:])


def _reminders_start(text: str, least: int) -> int:
    end = stop = len(text)
    while True:
        while stop > least and text[stop - 1] == "\n":
            stop -= 1
        if not text.endswith(_REMINDER_END, least, stop):
            return end
        stop = text.rfind("\n" + _REMINDER_START, least, stop)
        if stop < 0:
            return end
        end = stop


def without_trailer(body: str) -> str:
    """Gemini CLI's process group stays if the command left something running."""
    found = _IDLE_TRAILER.search(body, max(len(body) - _TRAILER_CHARS, 0))
    return body[: found.start()] + body[found.end() :] if found and "Background PIDs" not in body else body


def standing_reminder(tail: str) -> str | None:
    """The first reminder, if it is one that the agent repeats word for word."""
    reminder, end, _ = tail.partition(_REMINDER_END)
    words = reminder.lstrip().removeprefix(_REMINDER_START).lstrip()
    return reminder + end if words.startswith(rules().standing_reminders) else None


def without_guidance(text: str, *, only_at_end: bool) -> str:
    starts = rules().guidance
    if not any(start in text for start in starts):
        return text
    paragraphs = text.split("\n\n")
    own = [at for at, paragraph in enumerate(paragraphs) if not paragraph.lstrip("\n").startswith(starts)]
    kept = paragraphs[: own[-1] + 1] if only_at_end and own else [paragraphs[at] for at in own]
    return text if len(kept) == len(paragraphs) else "\n\n".join(kept).rstrip()


def short_receipt(call: Call, text: str) -> str:
    if "todos" in call.args:
        with contextlib.suppress(ValueError):
            if jsonio.loads(text) == call.args["todos"]:  # OpenCode's echo of the list
                return "Saved."
    for receipt, short in rules().receipts:
        if found := pattern(receipt).match(text):
            return short + text[found.end() :]
    return text
