"""Anthropic Messages: its requests, their cache marks, and its replies."""

import os
from collections.abc import Collection, Iterator, Sequence

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    Marks,
    as_parts,
    parse_call,
    prose_in,
    results_in,
    without,
)
from sidecar.dialects.splicer import Ending, Part, ProviderError, Splicer, count
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply, Refused
from sidecar.jsonio import Json

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic(Dialect):
    name = "anthropic"
    chains_reasoning = True

    def check(self, request: Json, *, guarded: bool) -> None:
        if request.get("thread"):
            # On this code, agents send their whole history for the rest of the run.
            raise Refused(
                "threads are not supported: send the whole history", code="thread_unsupported_request"
            )

    def is_model(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def read(self, message: Json, content: Content) -> None:
        if message.get("role") == "system":
            return
        for at, block in enumerate(as_parts(message.get("content"))):
            match block.get("type"):
                case "text":
                    content.prose.append(block["text"])
                case "compaction":
                    content.prose.append(block.get("content") or "")
                case "tool_use":
                    content.calls.append(parse_call(block["id"], block["name"], block.get("input")))
                case "tool_result":
                    path, failed = ("content", at, "content"), bool(block.get("is_error"))
                    content.results += results_in(
                        block.get("content"), path, block["tool_use_id"], is_error=failed
                    )
                case "thinking" | "redacted_thinking":
                    content.signatures.append(block.get("signature") or block.get("data") or "")

    def system_text(self, request: Json) -> str:
        inline = [message for message in request["messages"][:3] if message.get("role") == "system"]
        sources = [request.get("system"), *(message.get("content") for message in inline)]
        return "\n".join(text for source in sources for text in prose_in(source))

    def tool_names(self, request: Json) -> list[str]:
        return [tool.get("name", "") for tool in request.get("tools") or ()]

    def wants_json(self, request: Json) -> bool:
        return bool(request.get("output_format") or (request.get("output_config") or {}).get("format"))

    def cache_seconds(self, request: Json) -> int | None:
        mark = _last_mark(request)
        return None if mark is None else 3600 if mark.get("ttl") == "1h" else 300

    def with_overlay(self, request: Json, text: str) -> Json:
        return request | {"system": as_parts(request.get("system")) + as_parts(text)}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        kept = [tool for tool in request.get("tools") or () if tool.get("name") not in withdrawn]
        new = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in added
        ]
        return request | {"tools": kept + new}

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        if level == "xhigh" and (request.get("thinking") or {}).get("type") == "disabled":
            level = "high"
        return request | {"output_config": (request.get("output_config") or {}) | {"effort": level}}

    def with_marks(self, request: Json, marks: Marks) -> Json:
        return _with_marks(request, marks)

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        # A system message may follow the user's, and must then stay last.
        for at, message in reversed(list(enumerate(user_side))):
            if message.get("role") == "user":
                longer = message | {"content": as_parts(message["content"]) + as_parts(text)}
                return [*user_side[:at], longer, *user_side[at + 1 :]]
        return [{"role": "user", "content": as_parts(text)}, *user_side]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = self.content_of(reply).calls
        ours = [
            {"type": "tool_result", "tool_use_id": call.id, "content": answer.text}
            | ({"is_error": True} if answer.is_error else {})
            for call, answer in zip(calls, answers, strict=True)
            if answer
        ]
        if not ours:
            return user_side
        first, *rest = user_side or [{"role": "user", "content": []}]
        order = {call.id: at for at, call in enumerate(calls)}
        blocks = sorted(
            as_parts(first["content"]) + ours,
            key=lambda block: order.get(block.get("tool_use_id", ""), len(order)),
        )
        return [first | {"content": blocks}, *rest]

    def unmarked(self, message: Json) -> Json:
        return _unmarked(message)

    def carry_marks(self, source: list[Json], target: list[Json]) -> list[Json]:
        mark = _mark_of(source[-1])
        return [*target[:-1], _marked(target[-1], mark)] if mark and target else target

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        kept = []
        for message in messages:
            blocks = as_parts(message.get("content"))
            plain = [block for block in blocks if block.get("type") not in _REASONING]
            if len(plain) == len(blocks):
                kept.append(message)
            elif plain:
                kept.append(message | {"content": plain})
        return kept

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        blocks = [block for message in reply for block in message["content"]]
        while blocks and blocks[-1]["type"] in _REASONING:  # a turn may not end with it
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def is_binding_error(self, status: int, body: bytes) -> bool:
        return status == 400 and (
            b"bound to a different conversation" in body or b"Invalid `signature`" in body
        )

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        content = as_parts(prompt)
        if image:
            source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
            content.insert(0, {"type": "image", "source": source})
        request = {
            "model": model,
            "max_tokens": max_tokens,
            "messages": [{"role": "user", "content": content}],
        }
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, "", prompt, max_tokens)
        if "anthropic_version" in like:  # Vertex has the model in the URL
            del request["model"]
            request["anthropic_version"] = like["anthropic_version"]
        # A subscription login is refused without the short blocks that open its system prompt.
        opening = [
            {"type": "text", "text": text} for text in prose_in(like.get("system"))[:2] if len(text) < 200
        ]
        return self.with_overlay(request | {"system": opening}, system)

    def simple_reply(self, model: str, text: str) -> Json:
        return {
            "id": f"msg_{os.urandom(12).hex()}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": as_parts(text),
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        error: Json = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
        return {"type": "error", "error": error | ({"details": {"error_code": code}} if code else {})}

    def splicer(self, envelope: Json) -> Splicer:
        return AnthropicSplicer()


# Cache marks. A request may have four, and none of an hour may follow one of five minutes.

_MARK = "cache_control"
_MAX_MARKS = 4
_REASONING = ("thinking", "redacted_thinking")
_RECENT_MESSAGES = 6


def _mark_of(message: Json) -> Json | None:
    return _last(as_parts(message.get("content")))


def _last_mark(request: Json) -> Json | None:
    recent = request["messages"][-_RECENT_MESSAGES:]
    blocks = [block for message in recent for block in as_parts(message.get("content"))]
    return _last([*(request.get("tools") or ()), *as_parts(request.get("system")), *blocks, request])


def _unmarked(message: Json) -> Json:
    return message | {"content": [_unmarked_block(block) for block in as_parts(message.get("content"))]}


def _marked(message: Json, mark: Json) -> Json:
    """The message with one mark, on its last block that can take one."""
    blocks = _unmarked(message)["content"]
    for at in reversed(range(len(blocks))):
        if blocks[at].get("type") not in _REASONING:
            blocks[at] = blocks[at] | {_MARK: mark}
            return message | {"content": blocks}
    return message


def _with_marks(request: Json, marks: Marks) -> Json:
    if marks.after is not None or marks.until is not None:
        request = _move(request, marks)
    return _with_ttl(request, marks.ttl) if marks.ttl else request


def _move(request: Json, marks: Marks) -> Json:
    messages = list(request["messages"])
    existing = {at: mark for at, message in enumerate(messages) if (mark := _mark_of(message))}
    latest = _last_mark(request) or next(reversed(existing.values()), {"type": "ephemeral"})
    if request.get(_MARK):  # at the top level, it stands for a mark on the last block
        existing[len(messages) - 1] = request[_MARK]
    end = max([*existing, marks.after or 0]) if marks.until is None else marks.until
    needed = {end} | ({marks.after} if marks.after is not None and marks.after < end else set())
    spare = [at for at in existing if at < end and at not in needed]

    request = _unmarked_block(request)
    tools, system = request.get("tools") or [], as_parts(request.get("system"))
    head = [*tools, *system]
    head_marks = [at for at, block in enumerate(head) if block.get(_MARK)]
    # The last mark of the head covers the earlier ones, so those are given up first.
    while len(head_marks) > 1 and len(head_marks) + len(needed) + len(spare[-1:]) > _MAX_MARKS:
        at = head_marks.pop(0)
        head[at] = _unmarked_block(head[at])
        request = request | (
            {"tools": head[: len(tools)]} if at < len(tools) else {"system": head[len(tools) :]}
        )
    room = _MAX_MARKS - len(head_marks) - len(needed)
    for at in existing:
        messages[at] = _unmarked(messages[at])
    for at in needed | set(spare[::-1][:room]):
        messages[at] = _marked(
            messages[at], next((mark for later, mark in existing.items() if later >= at), latest)
        )
    return request | {"messages": messages}


def _with_ttl(request: Json, ttl: str) -> Json:
    def lasting(block: Json) -> Json:
        if _inner(block):
            block = block | {"content": [lasting(part) for part in block["content"]]}
        return block | {_MARK: block[_MARK] | {"ttl": ttl}} if block.get(_MARK) else block

    head = {
        key: list(map(lasting, request[key]))
        for key in ("tools", "system")
        if isinstance(request.get(key), list)
    }
    messages = [
        message | {"content": list(map(lasting, message["content"]))} if _mark_of(message) else message
        for message in request["messages"]
    ]
    return lasting(request) | head | {"messages": messages}


def _inner(block: Json) -> list[Json]:
    content = block.get("content") if block.get("type") == "tool_result" else None
    return content if isinstance(content, list) else []


def _last(blocks: list[Json]) -> Json | None:
    for block in reversed(blocks):
        if mark := block.get(_MARK) or (type(block.get("content")) is list and _last(_inner(block))):
            return mark
    return None


def _unmarked_block(block: Json) -> Json:
    if _last(_inner(block)):
        block = block | {"content": [_unmarked_block(part) for part in block["content"]]}
    return without(block, _MARK) if _MARK in block else block


# Anthropic's stream: message_start, numbered blocks, message_delta, message_stop.

_ENDINGS: dict[str | None, Ending] = {
    None: "finished",
    "end_turn": "finished",
    "tool_use": "finished",
    "stop_sequence": "finished",
    "pause_turn": "paused",
}
_INPUT = "partial_json"


def _frame(data: Json) -> Frame:
    return sse.frame(data, named=True)


class AnthropicSplicer(Splicer):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json | None = None
        self._blocks: dict[int, Part] = {}
        self._closing: Json = {}
        self._closing_frames: list[bytes] = []

    def feed(self, frame: Frame) -> bytes:
        data = frame.data or {}
        match data.get("type"):
            case "content_block_delta":
                part = self._block(data)
                _apply(part, data["delta"])
                return self.show(part, frame)
            case "content_block_start":
                block = data["content_block"]
                part = self._blocks[data["index"]] = self.add(
                    dict(block), is_call=block["type"] == "tool_use"
                )
                return self.show(part, frame)
            case "content_block_stop":
                return self.show(self._block(data), frame)
            case "message_start":
                return self._open(frame, data["message"])
            case "message_delta":
                self._closing = data
                self._take_usage(data)
                self.ending = _ENDINGS.get(data["delta"].get("stop_reason"), "cut")
                self._closing_frames.append(frame.raw)
            case "message_stop":
                self._closing_frames.append(frame.raw)
            case "error":
                raise ProviderError(data, frame.raw)
            case None if b"content_block" in frame.raw:
                raise BrokenReply("the provider sent an event that cannot be read")
            case _:
                return frame.raw
        return b""

    def _open(self, frame: Frame, message: Json) -> bytes:
        self._blocks, self._closing_frames = {}, []
        if any((message.get("usage") or {}).values()) or not self.usage:
            self.usage = dict(message.get("usage") or {})
        if any(block.get("type") == "tool_use" for block in message.get("content") or ()):
            raise BrokenReply("the provider sent a tool call inside message_start")
        if self._message is not None:
            return b""
        self._message = message
        return frame.raw

    def _take_usage(self, data: Json) -> None:
        if any((usage := data.get("usage") or {}).values()):
            self.usage |= {key: value for key, value in usage.items() if value is not None}

    def _block(self, data: Json) -> Part:
        if data["index"] not in self._blocks:
            raise BrokenReply("the provider sent part of a block that it had not started")
        return self._blocks[data["index"]]

    def renumbered(self, part: Part, frame: Frame) -> bytes:
        assert frame.data is not None
        return (
            frame.raw if frame.data["index"] == part.index else _frame(frame.data | {"index": part.index}).raw
        )

    def complete(self) -> None:
        for part in self.parts:
            if arguments := "".join(part.pieces.pop(_INPUT, ())):
                call = parse_call("", "", arguments)
                part.value["input"] = arguments if call.is_malformed else call.args
            part.join(part.value)

    def messages_of(self, parts: list[Part]) -> list[Json]:
        # The provider takes back neither an empty text nor the broken arguments that it may have sent.
        blocks = [
            part.value | {"input": {}} if isinstance(part.value.get("input"), str) else part.value
            for part in parts
            if part.value["type"] != "text" or part.value["text"].strip()
        ]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def call_of(self, value: Json) -> Call:
        return parse_call(value["id"], value["name"], value.get("input"))

    def with_args(self, value: Json, args: Json) -> Json:
        return value | {"input": args}

    def frames_of_call(self, value: Json) -> Iterator[Frame]:
        return _frames_of_block(0, value)

    def frames_of_document(self, document: Json) -> Iterator[Frame]:
        yield _frame({"type": "message_start", "message": document | {"content": [], "stop_reason": None}})
        for index, block in enumerate(document["content"]):
            yield from _frames_of_block(index, block)
        delta = {key: value for key, value in document.items() if key.startswith("stop_")}
        yield _frame({"type": "message_delta", "delta": delta, "usage": document.get("usage") or {}})
        yield _frame({"type": "message_stop"})

    def _delta(self) -> Json:
        delta: Json = self._closing["delta"]
        is_stale = delta.get("stop_reason") == "tool_use" and not self.shows_calls
        return delta | {"stop_reason": "end_turn"} if is_stale else delta

    def close(self) -> bytes:
        if not self.is_altered:
            return b"".join(self._closing_frames)
        closing = self._closing | {"delta": self._delta(), "usage": self.usage}
        return _frame(closing).raw + _frame({"type": "message_stop"}).raw

    def document(self) -> Json:
        content = [part.value for part in self.shown]
        return (self._message or {}) | self._delta() | {"content": content, "usage": self.usage}

    def keepalive(self, *, emphatic: bool) -> bytes:
        return _frame({"type": "ping"}).raw

    def failure(self, error: Json) -> bytes:
        return _frame(error | {"type": "error"}).raw

    def read_usage(self) -> Usage:
        return usage_of(self.usage)


def usage_of(figures: Json) -> Usage:
    for_an_hour = count(figures, "cache_creation", "ephemeral_1h_input_tokens")
    return Usage(
        input=count(figures, "input_tokens"),
        cache_read=count(figures, "cache_read_input_tokens"),
        cache_write=max(count(figures, "cache_creation_input_tokens") - for_an_hour, 0),
        cache_write_1h=for_an_hour,
        output=count(figures, "output_tokens"),
        reasoning=count(figures, "output_tokens_details", "thinking_tokens"),
    )


def _apply(part: Part, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            part.value["citations"] = [*(part.value.get("citations") or ()), value]
        elif key in ("text", "thinking", "content", _INPUT) and isinstance(value, str):
            part.extend(key, value)
        elif key != "type":
            part.value[key] = value


def _frames_of_block(index: int, block: Json) -> Iterator[Frame]:
    start, deltas = block, []
    if block["type"] == "tool_use":
        start = block | {"input": {}}
        deltas = [{"type": "input_json_delta", _INPUT: jsonio.dumps(block.get("input") or {}).decode()}]
    elif block["type"] == "text":
        start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
    yield _frame({"type": "content_block_start", "index": index, "content_block": start})
    for delta in deltas:
        yield _frame({"type": "content_block_delta", "index": index, "delta": delta})
    yield _frame({"type": "content_block_stop", "index": index})
