"""Cache marks. A request may have four, and none of an hour may follow one of five minutes."""

from sidecar.dialects.base import Marks, as_parts, without
from sidecar.jsonio import Json

KEY = "cache_control"
MAX_MARKS = 4
REASONING = ("thinking", "redacted_thinking")
_RECENT_MESSAGES = 6


def mark_of(message: Json) -> Json | None:
    return _last(as_parts(message.get("content")))


def last_mark(request: Json) -> Json | None:
    recent = request["messages"][-_RECENT_MESSAGES:]
    blocks = [block for message in recent for block in as_parts(message.get("content"))]
    return _last([*(request.get("tools") or ()), *as_parts(request.get("system")), *blocks, request])


def unmarked(message: Json) -> Json:
    return message | {"content": [_unmarked(block) for block in as_parts(message.get("content"))]}


def marked(message: Json, mark: Json) -> Json:
    """The message with one mark, on its last block that can take one."""
    blocks = unmarked(message)["content"]
    for at in reversed(range(len(blocks))):
        if blocks[at].get("type") not in REASONING:
            blocks[at] = blocks[at] | {KEY: mark}
            return message | {"content": blocks}
    return message


def place(request: Json, marks: Marks) -> Json:
    if marks.after is not None or marks.until is not None:
        request = _move(request, marks)
    return _with_ttl(request, marks.ttl) if marks.ttl else request


def _move(request: Json, marks: Marks) -> Json:
    messages = list(request["messages"])
    existing = {at: mark for at, message in enumerate(messages) if (mark := mark_of(message))}
    latest = last_mark(request) or next(reversed(existing.values()), {"type": "ephemeral"})
    if request.get(KEY):  # at the top level, it stands for a mark on the last block
        existing[len(messages) - 1] = request[KEY]
    end = max([*existing, marks.after or 0]) if marks.until is None else marks.until
    needed = {end} | ({marks.after} if marks.after is not None and marks.after < end else set())
    spare = [at for at in existing if at < end and at not in needed]

    request = _unmarked(request)
    tools, system = request.get("tools") or [], as_parts(request.get("system"))
    head = [*tools, *system]
    head_marks = [at for at, block in enumerate(head) if block.get(KEY)]
    # The last mark of the head covers the earlier ones, so those are given up first.
    while len(head_marks) > 1 and len(head_marks) + len(needed) + len(spare[-1:]) > MAX_MARKS:
        at = head_marks.pop(0)
        head[at] = _unmarked(head[at])
        request = request | (
            {"tools": head[: len(tools)]} if at < len(tools) else {"system": head[len(tools) :]}
        )
    room = MAX_MARKS - len(head_marks) - len(needed)
    for at in existing:
        messages[at] = unmarked(messages[at])
    for at in needed | set(spare[::-1][:room]):
        messages[at] = marked(
            messages[at], next((mark for later, mark in existing.items() if later >= at), latest)
        )
    return request | {"messages": messages}


def _with_ttl(request: Json, ttl: str) -> Json:
    def lasting(block: Json) -> Json:
        if _inner(block):
            block = block | {"content": [lasting(part) for part in block["content"]]}
        return block | {KEY: block[KEY] | {"ttl": ttl}} if block.get(KEY) else block

    head = {
        key: list(map(lasting, request[key]))
        for key in ("tools", "system")
        if isinstance(request.get(key), list)
    }
    messages = [
        message | {"content": list(map(lasting, message["content"]))} if mark_of(message) else message
        for message in request["messages"]
    ]
    return lasting(request) | head | {"messages": messages}


def _inner(block: Json) -> list[Json]:
    content = block.get("content") if block.get("type") == "tool_result" else None
    return content if isinstance(content, list) else []


def _last(blocks: list[Json]) -> Json | None:
    for block in reversed(blocks):
        if mark := block.get(KEY) or (type(block.get("content")) is list and _last(_inner(block))):
            return mark
    return None


def _unmarked(block: Json) -> Json:
    if _last(_inner(block)):
        block = block | {"content": [_unmarked(part) for part in block["content"]]}
    return without(block, KEY) if KEY in block else block
