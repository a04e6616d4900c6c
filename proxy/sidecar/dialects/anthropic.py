"""Anthropic Messages: its requests, their cache marks, and its replies."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    Marks,
    as_parts,
    declared,
    is_sendable,
    parse_call,
    prose_in,
    results_in,
    without,
)
from sidecar.dialects.frames import NamedEvents
from sidecar.dialects.splicer import Ending, Event, Part, Splicer, charge_in, count, text_in, tier_of
from sidecar.errors import Refused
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
    host_that_loads_tools = "api.anthropic.com"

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
                    content.prose.append(text_in(block, "content"))
                case "tool_use":
                    content.calls.append(_call_of(block))
                case "tool_result":
                    path, failed = ("content", at, "content"), bool(block.get("is_error"))
                    content.results += results_in(
                        block.get("content"), path, block["tool_use_id"], is_error=failed
                    )
                case "thinking" | "redacted_thinking":
                    content.signatures.append(text_in(block, "signature") or text_in(block, "data"))

    def system_parts(self, request: Json) -> list[str]:
        inline = [message for message in request["messages"][:3] if message.get("role") == "system"]
        sources = [request.get("system"), *(message.get("content") for message in inline)]
        return [text for source in sources for text in prose_in(source)]

    def plain_tools(self, request: Json) -> list[Tool]:
        tools = (tool for tool in request.get("tools") or () if "input_schema" in tool and "name" in tool)
        return [declared(tool, "input_schema") for tool in tools if not tool.get("defer_loading")]

    def tool_names(self, request: Json) -> list[str]:
        return [tool.get("name", "") for tool in request.get("tools") or ()]

    def wants_json(self, request: Json) -> bool:
        return bool(request.get("output_format") or (request.get("output_config") or {}).get("format"))

    def cache_seconds(self, request: Json) -> int | None:
        mark = _last_mark(request)
        return None if mark is None else 3600 if mark.get("ttl") == "1h" else 300

    def states_lifetime(self, request: Json) -> bool:
        return "ttl" in (_last_mark(request) or {})

    def has_thinking_budget(self, request: Json) -> bool:
        return (request.get("thinking") or {}).get("type") == "enabled"

    def as_ping(self, request: Json) -> Json | None:
        return None if self.has_thinking_budget(request) else without(request, "stream") | {"max_tokens": 0}

    def with_deferred(self, request: Json, names: Collection[str], loads: dict[str, list[str]]) -> Json:
        tools = request["tools"]
        shown = [tool for tool in tools if tool.get("name") not in names]
        hidden = [tool for tool in tools if tool.get("name") in names]
        if mark := _last(hidden):  # a deferred tool cannot have one
            last = max(at for at, tool in enumerate(shown) if not tool.get("defer_loading"))
            shown[last] = shown[last] | {_MARK: mark}
        request = request | {
            "tools": shown + [without(tool, _MARK) | {"defer_loading": True} for tool in hidden]
        }
        deferred = {tool.get("name") for tool in request["tools"] if tool.get("defer_loading")}

        def referring(block: Json) -> Json:
            loaded = [name for name in loads.get(block.get("tool_use_id", ""), ()) if name in deferred]
            references = [{"type": "tool_reference", "tool_name": name} for name in loaded]
            return block | {"content": references} if references else block

        def answered(message: Json) -> Json:
            blocks = message["content"]
            return (
                message | {"content": list(map(referring, blocks))} if isinstance(blocks, list) else message
            )

        return request | {"messages": list(map(answered, request["messages"]))} if loads else request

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
        blocks = [
            _sendable(block)
            for message in reply
            for block in message["content"]
            if block["type"] != "text" or block["text"].strip()
        ]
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
    if marks.after or marks.until is not None:
        request = _move(request, marks)
    return _with_ttl(request, marks.ttl) if marks.ttl else request


def _move(request: Json, marks: Marks) -> Json:
    messages = list(request["messages"])
    existing = {at: mark for at, message in enumerate(messages) if (mark := _mark_of(message))}
    latest = _last_mark(request) or next(reversed(existing.values()), {"type": "ephemeral"})
    if request.get(_MARK):  # at the top level, it stands for a mark on the last block
        existing[len(messages) - 1] = request[_MARK]
    end = max([*existing, *marks.after]) if marks.until is None else marks.until
    needed = {end} | {at for at in marks.after if at < end}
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


# The stream: message_start, numbered blocks, message_delta, message_stop.

_ENDINGS: dict[str | None, Ending] = {
    None: "finished",
    "end_turn": "finished",
    "tool_use": "finished",
    "stop_sequence": "finished",
    "pause_turn": "paused",
}
_INPUT = "partial_json"


class AnthropicSplicer(Splicer):
    framing = NamedEvents
    signs_of_calls = rb"\btool_use\b|partial_json"

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}  # this round's, without its content
        self._delta: Json = {}
        self._blocks: dict[object, Part] = {}
        self._container = ""
        self._has_opened = False
        self._next_index = 0

    def read(self, data: Json) -> Iterator[Event]:
        match data.get("type"):
            case "content_block_delta":
                part, delta = self._blocks[data["index"]], data["delta"]
                part.pieces.append(dict(delta))
                self.is_altered |= part.is_call and part.is_done
                yield Event(data, part, text_in(delta, "text"))
            case "content_block_start":
                block = data["content_block"]
                part = self.add(dict(block), is_call=block["type"] == "tool_use")
                self._blocks[data["index"]] = part
                yield Event(data, part)
            case "content_block_stop":
                part = self._blocks[data["index"]]
                part.is_done, part.is_stray = True, bool(data.get("incomplete"))  # another model takes over
                yield Event(data, part)
            case "message_start":
                yield from self._open(data, data["message"])
            case "message_delta":
                self._delta = dict(data.get("delta") or {})
                if any((usage := data.get("usage") or {}).values()):
                    self.usage = self.usage | {
                        key: value for key, value in usage.items() if value is not None
                    }
                self.ending = _ENDINGS.get(self._delta.get("stop_reason"), "cut")
                self._carry(self._delta)
                yield Event(data)
            case "message_stop" if self.ending is None:
                delta = {key: value for key, value in self._message.items() if key.startswith("stop_")}
                yield from self.read({"type": "message_delta", "delta": delta})
                yield Event(data)
            case kind:
                self.error = data if kind == "error" else self.error
                yield Event(data)

    def _open(self, data: Json, message: Json) -> Iterator[Event]:
        """A call that the provider's own code makes comes whole, inside the opening."""
        self._message, self._blocks, blocks = without(message, "content"), {}, message.get("content") or []
        self.take_usage(message.get("usage"))
        self._carry(message)
        yield Event(data | {"message": message | {"content": [], "stop_reason": None}} if blocks else data)
        for index, block in enumerate(blocks):
            for event in _events_of_block(index, block):
                yield from self.read(event)

    def _carry(self, holder: Json) -> None:
        """That code waits in a container, which the request with the call's answer must name."""
        if isinstance(container := holder.get("container"), dict) and container.get("id"):
            self._container = container["id"]

    def carry_on(self, request: Json) -> Json:
        if not self._container:
            return request
        own = request.get("container")
        return request | {
            "container": own | {"id": self._container} if isinstance(own, dict) else self._container
        }

    def events_of_document(self, document: Json) -> list[Json]:
        if not isinstance(document["content"], list):
            raise TypeError("no message")
        return [{"type": "message_start", "message": document}, {"type": "message_stop"}]

    def complete(self, part: Part) -> None:
        block, texts = part.value, dict[str, list[str]]()
        for key, value in (item for delta in part.pieces for item in delta.items()):
            if key in ("text", "thinking", "content", _INPUT) and isinstance(value, str):
                texts.setdefault(key, []).append(value)
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type" and not (part.is_call and key in ("id", "name", "input")):
                block[key] = value
        if arguments := "".join(texts.pop(_INPUT, ())):
            call = parse_call("", "", arguments)
            self.is_altered |= part.is_call and block.get("input") not in (None, "", {}, call.args)
            block["input"] = arguments if call.is_cut or call.is_malformed else call.args
        block |= {key: text_in(block, key) + "".join(pieces) for key, pieces in texts.items()}
        part.is_stray |= block["type"] == "tool_result" or (
            block["type"] == "text" and not isinstance(block.get("text"), str)
        )

    def messages_of(self, parts: list[Part]) -> list[Json]:
        return [{"role": "assistant", "content": [part.value for part in parts]}] if parts else []

    def call_of(self, value: Json) -> Call:
        return _call_of(value)

    def read_usage(self) -> Usage:
        return usage_of(self.usage)

    def placed(self, data: Json, part: Part) -> Json:
        if part.index is None:
            part.index = self._next_index if self.is_altered else int(data["index"])
            self._next_index = part.index + 1
        if data.get("incomplete"):
            self._next_index = part.index
        return data | {"index": part.index}

    def framed(self, data: Json) -> list[Json]:
        match data.get("type"):
            case "message_start":
                was_open, self._has_opened = self._has_opened, True
                return [] if was_open else [data]
            case "message_delta" | "message_stop" if not self.is_last:
                return []
            case "message_delta":
                return [data | {"delta": self._last_delta(), "usage": {"output_tokens": 0} | self.last_usage}]
        return [data]

    def _last_delta(self) -> Json:
        delta = {key: self._message[key] for key in ("container",) if self._message.get(key)} | self._delta
        is_stale = delta.get("stop_reason") == "tool_use" and not self.shows_calls
        return delta | {"stop_reason": "end_turn"} if is_stale else delta

    def with_call(self, value: Json, call: Call) -> Json:
        return value | {"name": call.name, "input": call.args}

    def with_prose(self, data: Json, text: str) -> Json:
        return data | {"delta": data["delta"] | {"text": text}}

    def events_of_call(self, value: Json) -> Iterator[Json]:
        return _events_of_block(0, value)

    def document(self) -> Json:
        content = [block for message in self.shown_messages() for block in message["content"]]
        return self._message | self._last_delta() | {"content": content, "usage": self.last_usage}

    def empty_event(self, *, emphatic: bool) -> Json:
        return {"type": "ping"}

    def events_of_error(self, error: Json) -> list[Json]:
        return [error | {"type": "error"}]


def _call_of(block: Json) -> Call:
    return parse_call(block.get("id"), block.get("name"), block.get("input"))


def _sendable(block: Json) -> Json:
    if not str(block["type"]).endswith("tool_use"):
        return block
    call = parse_call("", "", block.get("input"))
    return block | {"input": call.args if is_sendable(call) else {}}


def _events_of_block(index: int, block: Json) -> Iterator[Json]:
    start, deltas = block, []
    if block["type"] == "tool_use":
        arguments = text_in(block, "input") or jsonio.dumps(block.get("input") or {}).decode()
        start, deltas = block | {"input": {}}, [{"type": "input_json_delta", _INPUT: arguments}]
    elif block["type"] == "text":
        start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": text_in(block, "text")}]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def usage_of(figures: Json) -> Usage:
    """The totals leave out what an advisor, a compaction or a model that gave up has used."""
    listed = figures.get("iterations")
    steps = [step for step in listed if isinstance(step, dict)] if isinstance(listed, list) else []
    model = next((text_in(step, "model") for step in steps if step.get("type") == "fallback_message"), "")

    def is_apart(step: Json) -> bool:
        if step.get("type") not in ("message", "fallback_message"):
            return True
        # A model that declines before it has written anything costs nothing.
        return bool(model and text_in(step, "model") not in ("", model) and count(step, "output_tokens"))

    return replace(
        _tokens(figures),
        model=model,
        tier="fast" if figures.get("speed") == "fast" else tier_of(text_in(figures, "service_tier")),
        others=tuple((text_in(step, "model"), _tokens(step)) for step in steps if is_apart(step)),
        searches=count(figures, "server_tool_use", "web_search_requests"),
        usd=charge_in(figures),
    )


def _tokens(figures: Json) -> Usage:
    for_an_hour = count(figures, "cache_creation", "ephemeral_1h_input_tokens")
    return Usage(
        input=count(figures, "input_tokens"),
        cache_read=count(figures, "cache_read_input_tokens"),
        cache_write=max(count(figures, "cache_creation_input_tokens") - for_an_hour, 0),
        cache_write_1h=for_an_hour,
        output=count(figures, "output_tokens"),
        reasoning=count(figures, "output_tokens_details", "thinking_tokens"),
    )
