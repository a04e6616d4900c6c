"""OpenAI Responses."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Sequence

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    ResultText,
    as_parts,
    parse_call,
    prose_in,
    results_in,
    without,
)
from sidecar.dialects.openai_chat import SYSTEM_ROLES, can_reason, declaration, error_body, usage_of
from sidecar.dialects.splicer import Part, ProviderError, Splicer
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply, Refused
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
            content.signatures.append(message.get("encrypted_content") or "")
        elif kind == "item_reference":
            content.references.append(message["id"])

    def stored_ids(self, request: Json, reply: list[Json]) -> list[str]:
        return [] if request.get("store") is False else [item["id"] for item in reply if item.get("id")]

    def _leading(self, request: Json) -> list[Json]:
        def is_set_up(item: Json) -> bool:
            return item.get("role") in SYSTEM_ROLES or item.get("type") == _TOOL_ITEM

        return list(itertools.takewhile(is_set_up, self.messages(request)))

    def system_text(self, request: Json) -> str:
        sources = [request.get("instructions"), *(item.get("content") for item in self._leading(request))]
        return "\n".join(text for source in sources for text in prose_in(source))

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

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        reply = [{key: value for key, value in item.items() if value is not None} for item in reply]
        while reply and reply[-1].get("type") == "reasoning":  # it is refused without the item it led to
            reply.pop()
        is_lost = any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in reply)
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
        return parse_call(call_id, item["name"], item.get("arguments"))
    if item["type"] == "custom_tool_call":
        return Call(call_id, item["name"], {"input": item.get("input", "")})
    name, field = _BUILT_IN[item["type"]]
    return parse_call(call_id, name, item.get(field))


def with_args(item: Json, args: Json) -> Json:
    if item["type"] == "function_call":
        return item | {"arguments": jsonio.dumps(args).decode()}
    if item["type"] == "custom_tool_call":
        return item | args
    return item | {_BUILT_IN[item["type"]][1]: args}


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


# The Responses stream: numbered events about numbered items, then the whole response once more.

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_STREAMED_ARGUMENTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def _frame(kind: str, **fields: object) -> Frame:
    return sse.frame({"type": kind, **fields}, named=True)


class ResponsesSplicer(Splicer):
    def __init__(self) -> None:
        super().__init__()
        self._opening: Json = {}
        self._closing: Json = {}
        self._items: dict[object, Part] = {}
        self._unfinished: list[Part] = []
        self._sequence: int | None = None

    def begin(self, *, hold_text: bool = False) -> None:
        super().begin(hold_text=hold_text)
        self._items, self._unfinished = {}, []

    def feed(self, frame: Frame) -> bytes:
        if (data := frame.data) is None:
            if b"event: response." in frame.raw:
                raise BrokenReply("the provider sent an event that is not JSON")
            return b"" if b"[DONE]" in frame.raw else frame.raw
        match data.get("type"):
            case "response.created" | "response.in_progress" | "response.queued":
                if self._opening and self.is_altered:
                    return b""
                self._opening = data["response"]
            case "response.completed" | "response.incomplete" | "response.done":
                return self._take_closing(data)
            case "response.failed" if self._opening:  # SDKs refuse a response whose id has changed
                response = data["response"] | {"id": self._opening.get("id")}
                raise ProviderError(data, self._sequenced(frame, {"response": response}))
            case "response.failed" | "error":
                raise ProviderError(data, self._sequenced(frame, {}))
            case kind if part := self._part_of(data):
                if kind == _DONE:
                    self._finish(part, data["item"])
                elif kind == "response.output_text.delta":
                    part.extend("text", data["delta"])
                return self.show(part, frame)
        return self._sequenced(frame, {})

    def _part_of(self, data: Json) -> Part | None:
        """Some servers send no index, some the same one for every item, and some no `added`."""
        index, kind = data.get("output_index"), data.get("type")
        part = self._items.get(index) if index is not None else next(reversed(self._unfinished), None)
        if kind == _ADDED or (kind == _DONE and not self._is_end_of(part, data["item"])):
            item = data["item"]
            part = self._items[index] = self.add(item, is_call=item.get("type") in CALL_TYPES)
            self._unfinished.append(part)
        return part

    def _is_end_of(self, part: Part | None, item: Json) -> bool:
        if part is None or part.value.get("type") != item.get("type"):
            return False
        return part in self._unfinished or part.value == item

    def _finish(self, part: Part, item: Json) -> None:
        part.value = item
        self._unfinished = [other for other in self._unfinished if other is not part]

    def _take_closing(self, data: Json) -> bytes:
        response = data["response"]
        self._closing, self.usage = data, response.get("usage") or self.usage
        output = response.get("output") or []
        if len(output) == len(self.parts):
            for part, item in zip(self.parts, output, strict=True):
                if self._is_end_of(part, item):
                    self._finish(part, item)
        # A call that only the last event names must be judged like any other.
        known = {part.value.get("call_id") for part in self.parts}
        unjudged = [i for i in output if i.get("type") in CALL_TYPES and i.get("call_id") not in known]
        late = enumerate(unjudged if self.parts else output, len(self.parts))
        shown = b"".join(self.feed(frame) for at, item in late for frame in _frames_of_item(at, item))
        if data["type"] == "response.incomplete" or response.get("status", "completed") != "completed":
            self.ending = "cut"
        else:
            self.ending = "paused" if any(awaits_agent(p.value) for p in self.parts) else "finished"
        return shown

    def _sequenced(self, frame: Frame, changes: Json) -> bytes:
        assert frame.data is not None
        self._sequence = (
            frame.data.get("sequence_number", 0) if self._sequence is None else self._sequence + 1
        )
        changes = changes | {"sequence_number": self._sequence}
        if changes.items() <= frame.data.items():
            return frame.raw
        return sse.frame(frame.data | changes, named="type" in frame.data).raw

    def renumbered(self, part: Part, frame: Frame) -> bytes:
        return self._sequenced(frame, {"output_index": part.index})

    def complete(self) -> None:
        for part in self._unfinished:
            if text := "".join(part.pieces.pop("text", ())):
                part.value = part.value | {
                    "content": [{"type": "output_text", "text": text, "annotations": []}]
                }

    def messages_of(self, parts: list[Part]) -> list[Json]:
        return [part.value for part in parts]

    def call_of(self, value: Json) -> Call:
        return call_of(value)

    def with_args(self, value: Json, args: Json) -> Json:
        return with_args(value, args)

    def frames_of_call(self, value: Json) -> Iterator[Frame]:
        return _frames_of_item(0, value)

    def frames_of_document(self, document: Json) -> Iterator[Frame]:
        yield _frame("response.created", response=document | {"status": "in_progress", "output": []})
        yield _frame("response.completed", response=document)

    def close(self) -> bytes:
        is_ours = self.is_altered or self.shows_calls  # it repeats each call, which must be as it was judged
        closing = self._closing | {"response": self.document()} if is_ours else self._closing
        return self._sequenced(sse.frame(closing, named=True), {})

    def document(self) -> Json:
        response: Json = self._closing["response"]
        same = {"id": self._opening.get("id") or response.get("id"), "usage": self.usage or None}
        return response | same | {"output": self.shown_messages()}

    def reply_id(self) -> str | None:
        reply_id: str | None = self.document()["id"]
        return reply_id

    def keepalive(self, *, emphatic: bool) -> bytes:
        if not self._opening:
            return b""
        kind = "response.created" if emphatic else "response.in_progress"
        so_far = self._opening | {"output": self.shown_messages()}
        return self._sequenced(_frame(kind, response=so_far), {})

    def failure(self, error: Json) -> bytes:
        detail = error["error"] if isinstance(error.get("error"), dict) else {}
        cause = {"code": detail.get("code") or "server_error", "message": detail.get("message", "")}
        # Codex reads only the first; the SDKs raise only on the second.
        frames = (
            _frame("response.failed", response=self._opening | {"status": "failed", "error": cause}),
            _frame("error", **cause, param=None, error=detail | cause),
        )
        return b"".join(self._sequenced(frame, {}) for frame in frames)

    def read_usage(self) -> Usage:
        return usage_of(self.usage, "input_tokens", "output_tokens")


def _frames_of_item(index: int, item: Json) -> Iterator[Frame]:
    where = {"output_index": index, "item_id": item.get("id")}
    if item["type"] in _STREAMED_ARGUMENTS:
        field, events = _STREAMED_ARGUMENTS[item["type"]]
        yield _frame(_ADDED, output_index=index, item=item | {field: "", "status": "in_progress"})
        yield _frame(f"{events}.delta", **where, delta=item.get(field, ""))
        yield _frame(f"{events}.done", **where, name=item["name"], **{field: item.get(field, "")})
    elif item["type"] == "message":
        yield _frame(_ADDED, output_index=index, item=item | {"content": [], "status": "in_progress"})
        for at, part in enumerate(item["content"]):
            inner, text = where | {"content_index": at}, part.get("text", "")
            yield _frame("response.content_part.added", **inner, part=part | {"text": ""})
            yield _frame("response.output_text.delta", **inner, delta=text, logprobs=[])
            yield _frame("response.output_text.done", **inner, text=text, logprobs=[])
            yield _frame("response.content_part.done", **inner, part=part)
    else:
        yield _frame(_ADDED, output_index=index, item=item)
    yield _frame(_DONE, output_index=index, item=item)
