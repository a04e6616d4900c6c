"""What the person typed, apart from what the agent wraps around it and from what they marked private."""

import re
from collections.abc import Iterator

from sidecar.conversation import Turn

# The tags in which agents put their own reminders, context and command echoes into user messages.
_AGENT_TAG = re.compile(
    r"<(system[-_]\w+|\w{1,30}_context|user_instructions|INSTRUCTIONS|local-command-\w+|command-(?:name|message)"
    r"|task-notification|subagent_notification|turn_aborted|bash-(?:input|stdout|stderr)|ide_\w+"
    r"|recommended_plugins|available-deferred-tools)(?: [^<>\n]*)?>"
)
_AGENT_LINE = re.compile(
    r"^(?:# AGENTS\.md instructions|\[Request interrupted by user).*|</?command-args>", re.MULTILINE
)
_PRIVATE_TAG = re.compile(r"<(/?)private\s*>", re.IGNORECASE)
PRIVATE_MARK = "[REDACTED]"


def typed_text(turn: Turn) -> str:
    """Empty unless the person spoke in this turn."""
    if turn.role != "user" or turn.hidden or not turn.text:
        return ""
    text, pieces, position = turn.text, [], 0
    while tag := _AGENT_TAG.search(text, position):
        end = text.find(closing := f"</{tag[1]}>", tag.end())
        if end < 0:
            break
        pieces.append(text[position : tag.start()])
        position = end + len(closing)
    return _AGENT_LINE.sub("", "".join([*pieces, text[position:]])).strip()


def list_items(text: str) -> list[str]:
    """What comes before the first bullet or number, which may be nothing, and then each item."""
    return [
        part.strip() for part in re.split(r"^ {0,3}(?:[-*•]|\d{1,3}[.)])[ \t]+", text, flags=re.MULTILINE)
    ]


def private_spans(text: str) -> Iterator[tuple[int, int]]:
    """Spans may nest, and one that is never closed runs to the end."""
    depth = start = 0
    for tag in _PRIVATE_TAG.finditer(text):
        if not tag[1]:
            start = start if depth else tag.start()
            depth += 1
        elif depth:
            depth -= 1
            if not depth:
                yield start, tag.end()
    if depth:
        yield start, len(text)


def private_texts(text: str) -> list[str]:
    return [_PRIVATE_TAG.sub("", text[start:end]).strip() for start, end in private_spans(text)]


def without_private(text: str) -> str:
    pieces, position = [], 0
    for start, end in private_spans(text):
        pieces.append(text[position:start])
        position = end
    return PRIVATE_MARK.join([*pieces, text[position:]])
