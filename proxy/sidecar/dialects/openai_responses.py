"""OpenAI Responses."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    ResultText,
    as_parts,
    declared,
    is_sendable,
    parse_call,
    prose_in,
    results_in,
    without,
)
from sidecar.dialects.frames import NamedEvents
from sidecar.dialects.openai_chat import SYSTEM_ROLES, can_reason, declaration, error_body, usage_of
from sidecar.dialects.splicer import Event, Part, Splicer, found, is_same, text_in
from sidecar.errors import Refused
from sidecar.jsonio import Json

_TOOL_ITEM = "additional_tools"
_TOOL_BRINGING_ITEMS = (_TOOL_ITEM, "configuration_update", "tool_search_output")
_DEFAULT_NAMESPACE = "functions"


class OpenAIResponses(Dialect):
    name = "openai_responses"
    history_key = "input"

    def check(self, request: Json, *, guarded: bool) -> None:
        if not guarded:
            return
        if request.get("previous_response_id"):
            # On this code, agents send their whole history.
            raise Refused(
                "Previous response not found: send the whole history", code="previous_response_not_found"
            )
        for key in ("conversation", "background"):
            if request.get(key):
                raise Refused(f"an agent's request with `{key}` cannot be guarded: leave it out")

    def has_history(self, request: Json) -> bool:
        return True

    def messages(self, request: Json) -> list[Json]:
        history = request.get("input") or []
        return [{"role": "user", "content": history}] if isinstance(history, str) else history

    def is_model(self, message: Json) -> bool:
        return is_from_model(message)

    def read(self, message: Json, content: Content) -> None:
        kind = message.get("type") or "message"
        if kind in ("message", "agent_message") and message.get("role") not in SYSTEM_ROLES:
            content.prose += prose_in(message.get("content"))
        elif kind in CALL_TYPES:
            content.calls.append(call_of(message))
        elif kind.removesuffix("_output") in CALL_TYPES:
            content.results += results_of(message)
        elif kind == "reasoning":
            content.signatures.append(text_in(message, "encrypted_content"))
        elif kind == "item_reference":
            content.references.append(message["id"])

    def stored_ids(self, request: Json, reply: list[Json]) -> list[str]:
        return [] if request.get("store") is False else [item["id"] for item in reply if item.get("id")]

    def _leading(self, request: Json) -> list[Json]:
        def is_set_up(item: Json) -> bool:
            return item.get("role") in SYSTEM_ROLES or item.get("type") == _TOOL_ITEM

        return list(itertools.takewhile(is_set_up, self.messages(request)))

    def system_parts(self, request: Json) -> list[str]:
        sources = [request.get("instructions"), *(item.get("content") for item in self._leading(request))]
        return [text for source in sources for text in prose_in(source)]

    def plain_tools(self, request: Json) -> list[Tool]:
        tools = (
            tool for tool in request.get("tools") or () if tool.get("type") == "function" and "name" in tool
        )
        return [declared(tool, "parameters") for tool in tools if not tool.get("defer_loading")]

    def tool_names(self, request: Json) -> list[str]:
        later = (item for item in self.messages(request) if item.get("type") in _TOOL_BRINGING_ITEMS)
        return [name for holder in (request, *later) for name in _names(holder)]

    def wants_json(self, request: Json) -> bool:
        return ((request.get("text") or {}).get("format") or {}).get("type") not in (None, "text")

    def with_overlay(self, request: Json, text: str) -> Json:
        leading = self._leading(request)
        if not leading:
            return request | {"instructions": "\n\n".join(filter(None, [request.get("instructions"), text]))}
        overlay = {"type": "message", "role": "developer", "content": as_parts(text, "input_text")}
        return request | {"input": [*leading, overlay, *self.messages(request)[len(leading) :]]}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        new = [{"type": "function", **declaration(tool), "strict": False} for tool in added]
        history = self.messages(request)
        at = next(
            (at for at, item in enumerate(self._leading(request)) if item.get("type") == _TOOL_ITEM), None
        )
        if request.get("tools") or at is None:
            return _with_tools(request, new, withdrawn)
        return request | {
            "input": [*history[:at], _with_tools(history[at], new, withdrawn), *history[at + 1 :]]
        }

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        reasoning = request.get("reasoning") or {}
        allowed = level == "none" or can_reason(request, reasoning.get("effort"))
        return request | {"reasoning": reasoning | {"effort": level}} if allowed else request

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        at = len(user_side) - (bool(user_side) and user_side[-1].get("type") == "compaction_trigger")
        message = {"type": "message", "role": "user", "content": as_parts(text, "input_text")}
        return [*user_side[:at], message, *user_side[at:]]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = [item for item in reply if item.get("type") in CALL_TYPES]
        ours = [result_for(call, answer) for call, answer in zip(calls, answers, strict=True) if answer]
        order = {call.get("call_id"): at for at, call in enumerate(calls)}
        return sorted(user_side + ours, key=lambda item: order.get(item.get("call_id", ""), len(order)))

    def set_up(self, opening: list[Json]) -> list[Json]:
        return self._leading({"input": opening})

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        # By an item's id, the provider would look for the reasoning that led to it.
        kept = [item for item in messages if item.get("type") != "reasoning"]
        return [
            without(item, "id") if item.get("type") in ("message", *CALL_TYPES) else item for item in kept
        ]

    def for_another_model(self, recorded: list[Json], agents: list[Json], *, is_kin: bool) -> list[Json]:
        thoughts = [item for item in recorded if item.get("type") == "reasoning"]
        is_plain = all(item.get("content") and not item.get("encrypted_content") for item in thoughts)
        return recorded if thoughts and is_plain and is_kin else self.without_reasoning(recorded)

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        reply = [_sendable(item) for item in reply]
        while reply and reply[-1].get("type") == "reasoning":  # it is refused without the item it led to
            reply.pop()
        thoughts = (item for item in reply if item.get("type") == "reasoning")
        is_lost = any(not (item.get("encrypted_content") or item.get("content")) for item in thoughts)
        return self.without_reasoning(reply) if is_lost and request.get("store") is False else reply

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        content = as_parts(prompt, "input_text")
        if image:
            content.append(
                {"type": "input_image", "image_url": f"data:{image.media_type};base64,{image.base64}"}
            )
        message = {"type": "message", "role": "user", "content": content}
        request = {"model": model, "input": [message], "max_output_tokens": max_tokens, "store": False}
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, system, prompt, max_tokens)
        if "max_output_tokens" not in like:  # the ChatGPT back end refuses it
            del request["max_output_tokens"]
        return request

    def simple_reply(self, model: str, text: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{os.urandom(24).hex()}", "role": "assistant"}
        return {
            "id": f"resp_{os.urandom(24).hex()}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "completed",
            "output": [message | {"status": "completed", "content": content}],
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return error_body(status, message, code)

    def splicer(self, envelope: Json) -> Splicer:
        return ResponsesSplicer()


def _names(holder: Json) -> Iterator[str]:
    for tool in holder.get("tools") or ():
        if tool.get("type") == "namespace":
            yield from _names(tool)
        else:
            yield tool.get("name") or tool.get("type", "")


def _with_tools(holder: Json, new: list[Json], withdrawn: Collection[str]) -> Json:
    tools = [tool for tool in holder.get("tools") or () if tool.get("name") not in withdrawn]
    for at, tool in enumerate(tools):
        if tool.get("type") == "namespace" and tool.get("name") == _DEFAULT_NAMESPACE:
            return holder | {"tools": [*tools[:at], _with_tools(tool, new, withdrawn), *tools[at + 1 :]]}
    return holder | {"tools": tools + new}


# The kinds of call that Responses has, each with its own arguments and its own kind of result.

# Built-in tools: the name that we know each by, and the field that holds its arguments.
_BUILT_IN = {
    "shell_call": ("shell", "action"),
    "local_shell_call": ("local_shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
}
CALL_TYPES = ("function_call", "custom_tool_call", *_BUILT_IN)
_MADE_BY_PROVIDER = frozenset(
    {"reasoning", "item_reference", "program", "program_output", "clock_call_output"}
    | {"mcp_list_tools", "mcp_approval_request", "reasoning_deadline", "current_time_reminder"}
)


def is_from_model(item: Json) -> bool:
    """A reply also holds the results of the tools that the provider runs itself."""
    kind = item.get("type") or ""
    return (
        item.get("role") == "assistant"
        or kind in _MADE_BY_PROVIDER
        or kind.endswith("_call")
        or item.get("execution") == "server"
    )


def awaits_agent(item: Json) -> bool:
    """A request to the agent that is no command or edit, and for which we could make up no result."""
    return item.get("type") in ("computer_call", "mcp_approval_request") or item.get("execution") == "client"


def call_of(item: Json) -> Call:
    call_id = item.get("call_id") or item.get("id", "")
    if item["type"] == "function_call":
        return parse_call(call_id, item.get("name"), item.get("arguments"))
    if item["type"] == "custom_tool_call":
        return parse_call(call_id, item.get("name"), {"input": item.get("input", "")})
    name, field = _BUILT_IN[item["type"]]
    return parse_call(call_id, name, item.get(field))


def with_call(item: Json, call: Call) -> Json:
    if item["type"] == "function_call":
        return item | {"name": call.name, "arguments": jsonio.dumps(call.args).decode()}
    if item["type"] == "custom_tool_call":
        return item | {"name": call.name} | call.args
    return item | {_BUILT_IN[item["type"]][1]: call.args}


def _sendable(item: Json) -> Json:
    item = {key: value for key, value in item.items() if value is not None}
    if item.get("type") == "function_call" and not is_sendable(call := call_of(item)):
        return with_call(item, replace(call, args={}))
    return item


def results_of(item: Json) -> list[ResultText]:
    call_id = item.get("call_id") or item.get("id", "")
    if item["type"] != "shell_call_output":
        return results_in(item.get("output"), ("output",), call_id, is_error=item.get("status") == "failed")
    return [
        ResultText(
            ("output", at, key), chunk[key], call_id, is_error=bool(chunk["outcome"].get("exit_code", 1))
        )
        for at, chunk in enumerate(item["output"])
        for key in ("stdout", "stderr")
        if chunk.get(key)
    ]


def result_for(item: Json, answer: Answer) -> Json:
    result = {"type": f"{item['type']}_output", "call_id": call_of(item).id, "output": answer.text}
    match item["type"]:
        case "shell_call":
            return result | {
                "output": [{"stdout": "", "stderr": answer.text, "outcome": {"type": "exit", "exit_code": 1}}]
            }
        case "apply_patch_call":
            return result | {"status": "failed"}
        case "local_shell_call":
            return result | {"type": "function_call_output"}
    return result


# The stream: numbered events about numbered items, then the whole response once more.

_ADDED, _DONE, _TEXT = "response.output_item.added", "response.output_item.done", "response.output_text.delta"
_OPENINGS = ("response.created", "response.in_progress", "response.queued")
_CLOSINGS = ("response.completed", "response.incomplete", "response.done", "response.failed")
# For each kind of call whose arguments are streamed: their field, and the stem of their events' names.
_STREAMED = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
_KIND_OF_ITEM = {stem: kind for kind, (_, stem) in _STREAMED.items()} | {"response.output_text": "message"}


class ResponsesSplicer(Splicer):
    """A part's pieces are the events about it. A call is in up to five of them, which must agree."""

    framing = NamedEvents
    signs_of_calls = rb"(function|custom_tool|shell|apply_patch)_call"

    def __init__(self) -> None:
        self._opening: Json = {}  # the agent's, as SDKs refuse a response whose id changes
        super().__init__()
        self._is_numbered = True
        self._next_index = 0
        self._sequence: int | None = None

    def begin(self, *, hold_text: bool = False, hold_from: tuple[str, ...] = ()) -> None:
        super().begin(hold_text=hold_text, hold_from=hold_from)
        self._response: Json = {}
        self._by_index: dict[object, Part] = {}
        self._by_id: dict[object, Part] = {}
        self._is_later = bool(self._opening)

    def read(self, data: Json) -> Iterator[Event]:
        kind = data.get("type")
        if kind in _OPENINGS or kind in _CLOSINGS:
            yield from self._take_response(data, data["response"])
        elif part := self._part_of(data):
            part.pieces.append(data)
            if kind == _DONE:
                part.value, part.is_done = data["item"], True
            yield Event(data, part, text_in(data, "delta") if kind == _TEXT else "")
        else:
            self.error = data if kind == "error" or data.get("error") else self.error
            yield Event(data)

    def _part_of(self, data: Json) -> Part | None:
        """Servers may give no index, one index to several items, a new id in each event, or no `added`."""
        kind, index, item = text_in(data, "type"), data.get("output_index"), data.get("item") or {}
        wanted = item["type"] if kind in (_ADDED, _DONE) else _KIND_OF_ITEM.get(kind.rpartition(".")[0])
        name = data.get("item_id") or item.get("id") or item.get("call_id")
        if not (wanted or name or index is not None):
            return None
        named, placed = self._by_id.get(name), self._by_index.get(index)
        candidates = [placed, named] if placed and placed.value.get("id") == name else [named, placed]
        if index is None:
            candidates += (part for part in reversed(self.parts) if not part.is_done)
        for part in candidates if kind != _ADDED else ():
            is_another = part and kind == _DONE and part.is_done and part.value != item
            if part and wanted in (None, part.value["type"]) and not is_another:
                return part
        if wanted is None:
            return None
        self._is_numbered &= index is not None
        implied = {"type": wanted, "id": name} | ({"role": "assistant"} if wanted == "message" else {})
        part = self.add(item or implied, is_call=wanted in CALL_TYPES)
        self._by_id |= {key: part for key in (name, item.get("call_id")) if key}
        self._by_index |= {} if index is None else {index: part}
        return part

    def _take_response(self, data: Json, response: Json) -> Iterator[Event]:
        output = list(response.get("output") or ())
        self._response = dict(response)
        self._opening = self._opening or self._response
        if data["type"] in _OPENINGS:
            for item in (item for item in output if item["type"] in CALL_TYPES):
                yield Event({}, self.add(item, is_call=True, is_stray=True))
            yield Event(data | {"response": response | {"output": []}} if output else data)
            return
        self.take_usage(response.get("usage"))
        yield from self._take_output(output)
        self.error = {"error": response.get("error")} if data["type"] == "response.failed" else None
        if data["type"] == "response.incomplete" or (response.get("status") or "completed") != "completed":
            self.ending = "cut"
        else:
            self.ending = "paused" if any(awaits_agent(part.value) for part in self.parts) else "finished"
        yield Event(data)

    def _take_output(self, output: list[Json]) -> Iterator[Event]:
        """The last event repeats the items, and may have some that no other event had."""
        unmatched, after = [part for part in self.parts if not part.is_stray], 0
        for item in output:
            alike = [part for part in unmatched if part.value["type"] == item["type"]]
            if item["type"] in CALL_TYPES:
                same = [part for part in alike if part.value.get("call_id") == item.get("call_id")]
                alike = same or [part for part in alike if is_same(call_of(part.value), call_of(item))]
            if alike:
                unmatched.remove(part := alike[0])
                part.pieces.append({"item": item})
                # LiteLLM signs a thought only here.
                is_unsigned = item["type"] == "reasoning" and not part.value.get("encrypted_content")
                part.value = (
                    item
                    if not part.is_done or (is_unsigned and item.get("encrypted_content"))
                    else part.value
                )
                after = self.parts.index(part) + 1
                continue
            part = Part(item, is_call=item["type"] in CALL_TYPES, is_done=True)
            self.parts.insert(after, part)
            after += 1
            for event in _events_of_item(item):
                yield Event(event, part, text_in(event, "delta") if event["type"] == _TEXT else "")

    def events_of_document(self, document: Json) -> Iterator[Json]:
        if "output" not in document:
            raise TypeError("no response")
        yield {"type": "response.created", "response": document | {"status": "in_progress", "output": []}}
        kind = "incomplete" if document.get("status") == "incomplete" else "completed"
        yield {"type": f"response.{kind}", "response": document}

    def complete(self, part: Part) -> None:
        kind, events = part.value["type"], part.pieces
        is_whole = part.is_done or any("type" not in event for event in events)
        field, stem = _STREAMED.get(kind, ("text", "response.output_text"))
        streamed = "".join(
            text_in(event, "delta") for event in events if event.get("type") == f"{stem}.delta"
        )
        said = [event[field] for event in events if event.get("type") == f"{stem}.done" and field in event]
        if kind == "message" and not is_whole:
            text = {"type": "output_text", "text": streamed, "annotations": []}
            part.value = part.value | {"content": [text], "status": "completed"}
        if kind in _STREAMED and not (is_whole and part.value.get(field)):
            part.value = part.value | {field: said[-1] if said else streamed or part.value.get(field, "")}
        if part.is_call:
            items = [
                e["item"] for e in events if "item" in e and (kind in _STREAMED or e.get("type") != _ADDED)
            ]
            copies = [
                *items,
                *(part.value | {field: text} for text in (streamed, *said) if kind in _STREAMED),
            ]
            judged = call_of(part.value)
            for copy in map(call_of, copies):
                is_empty = not (any(copy.args.values()) or copy.is_malformed) and copy.name in (
                    "",
                    judged.name,
                )
                self.is_altered |= not (is_empty or is_same(copy, judged))
        else:
            part.is_stray |= not isinstance(kind, str) or kind.removesuffix("_output") in CALL_TYPES

    def messages_of(self, parts: list[Part]) -> list[Json]:
        return [part.value for part in parts]

    def call_of(self, value: Json) -> Call:
        return call_of(value)

    def read_usage(self) -> Usage:
        usage = usage_of(self.usage, "input_tokens", "output_tokens", text_in(self._response, "service_tier"))
        searches = sum(
            part.value.get("type") == "web_search_call"
            and found(part.value, "action", "type") in (None, "search")  # to open a page is free
            for part in self.parts
        )
        return replace(usage, searches=usage.searches or searches)

    def reply_id(self) -> str | None:
        return text_in(self._opening if self.is_altered else self._response, "id") or None

    def placed(self, data: Json, part: Part) -> Json:
        if part.index is None:
            own = None if self.is_altered else data.get("output_index")
            part.index = own if isinstance(own, int) else self._next_index
            self._next_index = max(self._next_index, part.index + 1)
        return self._sequenced(
            data | {"output_index": part.index} if self._is_numbered else without(data, "output_index")
        )

    def _sequenced(self, data: Json) -> Json:
        if self.is_altered and self._sequence is not None:
            data = data | {"sequence_number": self._sequence + 1}
        if isinstance(number := data.get("sequence_number"), int):
            self._sequence = number
        return data

    def framed(self, data: Json) -> list[Json]:
        if data.get("type") in _OPENINGS and self._is_later:
            return []
        if data.get("type") not in _CLOSINGS or not self.is_altered:
            return [self._sequenced(data)]
        if self.is_last:
            return [self._sequenced(data | {"response": self.document()})]
        # Ollama never ends a text that a call follows. Agents keep only the items that are ended.
        unended = (part for part in self.parts if part.is_shown and not part.is_done)
        return [self.placed({"type": _DONE, "item": part.value}, part) for part in unended]

    def with_call(self, value: Json, call: Call) -> Json:
        return with_call(value, call)

    def with_prose(self, data: Json, text: str) -> Json:
        return data | {"delta": text}

    def events_of_call(self, value: Json) -> Iterator[Json]:
        return _events_of_item(value)

    def document(self) -> Json:
        same = {"id": self._opening.get("id"), "usage": self.last_usage or None}
        return self._response | same | {"output": self.shown_messages()}

    def empty_event(self, *, emphatic: bool) -> Json | None:
        if not self._opening:
            return None
        kind = "response.created" if emphatic else "response.in_progress"
        so_far = self._opening | {"output": [part.value for part in self.shown]}
        return self._sequenced({"type": kind, "response": so_far, "sequence_number": self._sequence or 0})

    def events_of_error(self, error: Json) -> Iterator[Json]:
        detail = error["error"] if isinstance(error.get("error"), dict) else {}
        cause = {"code": detail.get("code") or "server_error", "message": detail.get("message", "")}
        # Codex reads only the first; the SDKs raise only on the second.
        failed = self._opening | {"status": "failed", "error": cause}
        yield self._sequenced({"type": "response.failed", "response": failed})
        yield self._sequenced({"type": "error", **cause, "param": None, "error": detail | cause})


def _events_of_item(item: Json) -> Iterator[Json]:
    where = {"item_id": item.get("id") or item.get("call_id")}
    if item["type"] in _STREAMED:
        field, stem = _STREAMED[item["type"]]
        yield {"type": _ADDED, "item": item | {field: "", "status": "in_progress"}}
        yield {"type": f"{stem}.delta", **where, "delta": item.get(field, "")}
        yield {"type": f"{stem}.done", **where, "name": item.get("name"), field: item.get(field, "")}
    elif item["type"] == "message":
        yield {"type": _ADDED, "item": item | {"content": [], "status": "in_progress"}}
        for at, part in enumerate(as_parts(item.get("content"), "output_text")):
            inner, text = where | {"content_index": at}, part.get("text", "")
            yield {"type": "response.content_part.added", **inner, "part": part | {"text": ""}}
            yield {"type": _TEXT, **inner, "delta": text, "logprobs": []}
            yield {"type": "response.output_text.done", **inner, "text": text, "logprobs": []}
            yield {"type": "response.content_part.done", **inner, "part": part}
    else:
        yield {"type": _ADDED, "item": item}
    yield {"type": _DONE, "item": item}
