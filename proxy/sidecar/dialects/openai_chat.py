"""OpenAI Chat Completions, and the many servers that speak it."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    as_parts,
    declared,
    is_sendable,
    parse_call,
    prose_in,
    results_in,
    without,
)
from sidecar.dialects.frames import DONE
from sidecar.dialects.splicer import Event, Part, Splicer, charge_in, count, text_in, tier_of
from sidecar.errors import Refused
from sidecar.jsonio import Json

_SAID = ("role", "content", "tool_calls", "tool_call_id", "tool_name", "function_call", "name")
_RESULT_ROLES = ("tool", "function")
_OLD = "function_call"  # a request with `functions` gets one call at most, in this field and with no id
_UNSIGNED_REASONING = ("reasoning_content", "reasoning", "thinking")
# These describe a reply, and the servers that send them refuse them in a request. All others go back.
_ONLY_IN_REPLIES = ("annotations", "channel", "padding", "token_ids", "logprobs", "executed_tools", "index")


class OpenAIChat(Dialect):
    name = "openai_chat"

    def check(self, request: Json, *, guarded: bool) -> None:
        if guarded and (request.get("n") or 1) > 1:
            raise Refused("an agent's request for several choices cannot be guarded: leave out `n`")

    def is_model(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def read(self, message: Json, content: Content) -> None:
        if message.get("role") in _RESULT_ROLES:
            content.results += results_in(
                message.get("content"), ("content",), message.get("tool_call_id", "")
            )
        elif message.get("role") not in SYSTEM_ROLES:
            content.prose += prose_in(message.get("content"))
            content.calls += map(call_of, _calls_in(message))

    def system_parts(self, request: Json) -> list[str]:
        return [text for message in _leading_system(request) for text in prose_in(message.get("content"))]

    def plain_tools(self, request: Json) -> list[Tool]:
        tools = (tool for tool in request.get("tools") or () if _name(tool) and _kind_of(tool) == "function")
        return [declared(tool["function"], "parameters") for tool in tools]

    def tool_names(self, request: Json) -> list[str]:
        old_form = [{"function": function} for function in request.get("functions") or ()]
        return [_name(tool) for tool in (*(request.get("tools") or ()), *old_form)]

    def wants_json(self, request: Json) -> bool:
        return (request.get("response_format") or {}).get("type") not in (None, "text")

    def with_overlay(self, request: Json, text: str) -> Json:
        # Many chat templates take one system message only, so the text joins the agent's.
        leading = _leading_system(request)
        last = _extended(leading[-1], text) if leading else {"role": "system", "content": text}
        return request | {"messages": [*leading[:-1], last, *request["messages"][len(leading) :]]}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        if not request.get("tools") and (old := request.get("functions")):
            return request | {
                "functions": [f for f in old if f["name"] not in withdrawn] + [*map(declaration, added)]
            }
        kept = [tool for tool in request.get("tools") or () if _name(tool) not in withdrawn]
        return request | {"tools": kept + [{"type": "function", "function": declaration(t)} for t in added]}

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        if isinstance(request.get("reasoning"), dict):  # OpenRouter's form, which takes a level or a budget
            rest = {key: value for key, value in request["reasoning"].items() if key != "max_tokens"}
            return request | {"reasoning": rest | {"effort": level}}
        allowed = level == "none" or can_reason(request, request.get("reasoning_effort"))
        return request | {"reasoning_effort": level} if allowed else request

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        if not user_side or user_side[-1].get("role") not in ("user", *_RESULT_ROLES):
            return [*user_side, {"role": "user", "content": text}]
        # Some servers refuse a user message after a tool's, or two in a row.
        return [*user_side[:-1], _extended(user_side[-1], text)]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = self.content_of(reply).calls
        ours = [
            (
                {"role": "tool", "tool_call_id": call.id}
                if call.id
                else {"role": "function", "name": call.name}
            )
            | {"content": answer.text}
            for call, answer in zip(calls, answers, strict=True)
            if answer
        ]
        order = {call.id: at for at, call in enumerate(calls)}
        return sorted(
            user_side + ours, key=lambda message: order.get(message.get("tool_call_id", ""), len(order))
        )

    def set_up(self, opening: list[Json]) -> list[Json]:
        return _leading_system({"messages": opening})

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        return [{key: value for key, value in m.items() if key in _SAID} for m in messages]

    def for_another_model(self, recorded: list[Json], agents: list[Json], *, is_kin: bool) -> list[Json]:
        # DeepSeek refuses a call that comes back without its reasoning, whichever of its models made it.
        kept = {*_SAID, *(key for key in _UNSIGNED_REASONING if is_kin or any(key in m for m in agents))}
        return [{key: value for key, value in m.items() if key in kept} for m in recorded]

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        return [_sendable(message) for message in reply if message.get("content") or _calls_in(message)]

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        content: str | list[Json] = prompt
        if image:
            url = f"data:{image.media_type};base64,{image.base64}"
            content = [*as_parts(prompt), {"type": "image_url", "image_url": {"url": url}}]
        messages = [{"role": "user", "content": content}]
        request = {"model": model, "max_completion_tokens": max_tokens, "messages": messages}
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, system, prompt, max_tokens)
        if "max_tokens" in like:  # a server that knows only the older name
            request["max_tokens"] = request.pop("max_completion_tokens")
        return request

    def simple_reply(self, model: str, text: str) -> Json:
        return {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [
                {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            ],
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return error_body(status, message, code)

    def splicer(self, envelope: Json) -> Splicer:
        return ChatSplicer(is_old=bool(envelope.get("functions")))


def _name(tool: Json) -> str:
    return str((tool.get(_kind_of(tool)) or {}).get("name", ""))


def _kind_of(holder: Json) -> str:
    """Some servers put an empty one of each kind in every call."""
    return next((kind for kind in ("function", "custom") if _is_filled(holder.get(kind))), "function")


def _is_filled(value: object) -> bool:
    return any(map(_is_filled, value.values())) if isinstance(value, dict) else bool(value)


def _calls_in(message: Json) -> list[Json]:
    old = [{"type": _OLD, "function": message[_OLD]}] if _is_filled(message.get(_OLD)) else []
    return message.get("tool_calls") or old


def _holding(calls: list[Json]) -> Json:
    """The field of a message that has these calls."""
    if old := [call for call in calls if call.get("type") == _OLD]:
        return {_OLD: old[0]["function"]}
    return {"tool_calls": calls} if calls else {}


def call_of(value: Json) -> Call:
    inner = value.get(kind := _kind_of(value)) or {}
    arguments = {"input": inner.get("input", "")} if kind == "custom" else inner.get("arguments")
    return parse_call(value.get("id"), inner.get("name"), arguments)


def _with_call(value: Json, call: Call) -> Json:
    kind = _kind_of(value)
    arguments = call.args if kind == "custom" else {"arguments": jsonio.dumps(call.args).decode()}
    return value | {kind: value[kind] | {"name": call.name} | arguments}


def _sendable(message: Json) -> Json:
    kept = {
        key: value
        for key, value in without(message, *_ONLY_IN_REPLIES).items()
        if _is_filled(value) or key in ("content", "reasoning_content")
    }
    calls = [
        value if is_sendable(call := call_of(value)) else _with_call(value, replace(call, args={}))
        for value in _calls_in(kept)
    ]
    return kept | _holding(calls)


def _leading_system(request: Json) -> list[Json]:
    return list(itertools.takewhile(lambda message: message.get("role") in SYSTEM_ROLES, request["messages"]))


def _extended(message: Json, text: str) -> Json:
    content = message.get("content")
    return message | {
        "content": f"{content}\n\n{text}" if isinstance(content, str) else as_parts(content) + as_parts(text)
    }


# What OpenAI's two dialects have in common.

SYSTEM_ROLES = ("system", "developer")
_CACHE_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens", "num_cached_tokens")


def declaration(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def can_reason(request: Json, current_effort: object) -> bool:
    """Turning reasoning on makes the sampling parameters an error."""
    return current_effort not in (None, "none") or all(
        request.get(key) is None for key in ("temperature", "top_p")
    )


def error_body(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def usage_of(figures: Json, prompt: str, completion: str, tier: str) -> Usage:
    details = f"{prompt}_details"
    read = count(figures, details, "cached_tokens") or max(count(figures, key) for key in _CACHE_READS)
    written = count(figures, details, "cache_write_tokens") or count(figures, "cache_creation_input_tokens")
    output, reasoning = (
        count(figures, completion),
        count(figures, f"{completion}_details", "reasoning_tokens"),
    )
    # xAI and Google count reasoning in the total alone.
    unlisted = count(figures, "total_tokens") - count(figures, prompt) - output
    is_input = unlisted in (read + written, count(figures, details, "audio_tokens"))
    if unlisted > 0 and (unlisted == reasoning or not (reasoning or is_input)):
        output, reasoning = output + unlisted, unlisted
    return Usage(
        input=max(count(figures, prompt) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=output,
        reasoning=reasoning,
        tier=tier_of(tier or text_in(figures, "service_tier")),
        searches=count(figures, "server_tool_use_details", "web_search_requests"),
        usd=charge_in(figures),
    )


# The stream: chunks whose delta may mix text, reasoning and pieces of several calls.

_CUT_ENDINGS = ("length", "content_filter", "error", "model_length", "insufficient_system_resource")
_TEXT_FIELDS = ("content", "refusal", "reasoning", "reasoning_content", "reasoning_text", "thinking")
_TEXTS_OF_ENTRIES = ("text", "summary", "thinking")


class ChatSplicer(Splicer):
    """A reply has one part for all its text and reasoning, and one for each call."""

    signs_of_calls = rb'(tool_calls|function_call)(?!"\s*:\s*(null|\[]))'
    has_one_text = True
    last_frame = DONE

    def __init__(self, *, is_old: bool) -> None:
        super().__init__()
        self._is_old = is_old
        self._envelope: Json = {}  # of the first chunk, as clients take a new id for a new reply
        self._tier = ""
        self._has_role = False

    def begin(self, *, hold_text: bool = False, hold_from: tuple[str, ...] = ()) -> None:
        super().begin(hold_text=hold_text, hold_from=hold_from)
        self._open: dict[object, Part] = {}  # the text, and the latest call at each index
        self._finish: Json = {"choices": [{"index": 0}]}
        self._names_role = False

    def read(self, data: Json) -> Iterator[Event]:
        self.take_usage(data.get("usage") or (data.get("x_groq") or {}).get("usage"))
        self._tier = text_in(data, "service_tier") or self._tier
        for choice in (choices := data.get("choices") or ()):
            self._envelope = self._envelope or {
                k: data[k] for k in ("id", "object", "created", "model") if k in data
            }
            delta = choice.get("delta") or choice.get("message") or {}
            is_mixed = delta.get("tool_calls") or delta.get("function_call") or choice.get("finish_reason")
            if is_mixed or "message" in choice or len(choices) > 1 or data.get("error"):
                yield from self._take_apart(data, choice, delta)
            else:
                yield Event(data, self._said(delta), text_in(delta, "content"))
        if data.get("error"):
            self.error = data
        if self.error is data or not choices:
            yield Event(data | {"choices": []} if choices else data)

    def _take_apart(self, data: Json, choice: Json, delta: Json) -> Iterator[Event]:
        said, rest = without(delta, "tool_calls", "function_call"), without(choice, "message")
        part, reason = self._said(said), choice.get("finish_reason")
        # Gateways close with an object about the whole reply, and clients cannot join two of those.
        closing = {key: value for key, value in said.items() if reason and isinstance(value, dict)}
        said = without(said, *closing)
        if any(said.values()):
            chunk = without(data, "usage", "error") | {
                "choices": [rest | {"delta": said, "finish_reason": None}]
            }
            yield Event(chunk, part, text_in(said, "content"))
        for piece in delta.get("tool_calls") or ():
            yield Event({}, self._call_for(piece, is_whole=delta is choice.get("message")))
        # A client may read these instead: the old form of a call, and a whole message beside its delta.
        if _is_filled(delta.get(_OLD)):
            old = {"index": _OLD, "function": delta[_OLD]}
            yield Event({}, self._call_for(old, is_stray=not self._is_old))
        if delta is not (message := choice.get("message") or {}):
            for piece in message.get("tool_calls") or ():
                yield Event({}, self._call_for(piece, is_whole=True, is_stray=True))
        if reason:
            self.ending = "cut" if reason in _CUT_ENDINGS else "finished"
            self._finish = without(data, "error") | {
                "choices": [without(rest, "logprobs") | {"delta": closing}]
            }
            yield Event(self._finish)
        elif data.get("usage"):
            yield Event(self._envelope | {"choices": [], "usage": data["usage"]})

    def _said(self, delta: Json) -> Part:
        part = self._open.get("text") or self._open.setdefault("text", self.add({}))
        part.pieces.append(dict(delta))
        return part

    def _call_for(self, piece: Json, *, is_whole: bool = False, is_stray: bool = False) -> Part:
        """Some servers send no index, and some give every call the same one."""
        key, name = ("call", is_stray, piece.get("index")), (piece.get(_kind_of(piece)) or {}).get("name")
        part = self._open.get(key)
        known = part and part.pieces[0].get("id")
        is_another = piece["id"] != known if known and piece.get("id") else piece.get("index") is None
        if part is None or is_whole or (is_another and name):
            part = self._open[key] = self.add({}, is_call=True, is_stray=is_stray)
        part.pieces.append(piece)
        return part

    def events_of_document(self, document: Json) -> Iterator[Json]:
        choices = [
            without(each, "delta") | {"finish_reason": each.get("finish_reason") or "stop"}
            for each in document["choices"]
        ]
        yield document | {"object": "chat.completion.chunk", "choices": choices}

    def complete(self, part: Part) -> None:
        if not part.is_call:
            part.value = without(joined(part.pieces), "tool_calls", "function_call")
            return
        call = joined([without(piece, "function", "custom", "index") for piece in part.pieces])
        kinds = [kind for kind in ("function", "custom") if any(_is_filled(p.get(kind)) for p in part.pieces)]
        kind = kinds[0] if kinds else "function"
        field = "input" if kind == "custom" else "arguments"
        pieces = [piece.get(kind) or {} for piece in part.pieces]
        texts = (
            text_in(p, field) or (jsonio.dumps(p[field]).decode() if p.get(field) else "") for p in pieces
        )
        inner = joined([without(piece, field) for piece in pieces]) | {field: "".join(texts)}
        # Clients differ in which of two kinds they take, and in whether a name may come in pieces.
        self.is_altered |= len(kinds) > 1 or len({piece["name"] for piece in pieces if piece.get("name")}) > 1
        if part.pieces[0].get("index") == _OLD:
            part.value = {"type": _OLD, kind: inner}
            return
        call_id = next(
            (piece["id"] for piece in part.pieces if piece.get("id")), f"call_{os.urandom(12).hex()}"
        )
        part.value = {key: value for key, value in call.items() if value} | {
            "id": call_id,
            "type": kind,
            kind: inner,
        }

    def messages_of(self, parts: list[Part]) -> list[Json]:
        return joined_rounds(parts)

    def call_of(self, value: Json) -> Call:
        return call_of(value)

    def read_usage(self) -> Usage:
        return usage_of(self.usage, "prompt_tokens", "completion_tokens", self._tier)

    def placed(self, data: Json, part: Part) -> Json:
        choice = data["choices"][0]
        delta = choice.get("delta") or {}
        is_first, self._names_role = not self._names_role, self._names_role or bool(delta.get("role"))
        if not self.is_altered:
            self._has_role = self._names_role
            return data
        # SDKs join the strings of successive deltas, so a new round must not say the role again.
        if not self._has_role:
            delta, self._has_role = delta | {"role": "assistant"}, True
        elif is_first or (self.ending and not self.is_last):
            delta = without(delta, "role")
        return data | self._envelope | {"choices": [choice | {"delta": delta}]}

    def framed(self, data: Json) -> list[Json]:
        if self.ending is not None and not self.is_last:
            return []
        if data.get("choices"):
            data = data | {"choices": [self._last_choice()]}
            data |= {"usage": self.last_usage} if self.last_usage and not self.usage else {}
        return [data | self._envelope if "choices" in data else data]

    def _last_choice(self) -> Json:
        choice: Json = self._finish["choices"][0]
        is_stale = choice.get("finish_reason") in ("tool_calls", _OLD) and not self.shows_calls
        return choice | {"finish_reason": "stop"} if is_stale else choice

    def with_call(self, value: Json, call: Call) -> Json:
        return _with_call(value, call)

    def with_prose(self, data: Json, text: str) -> Json:
        choice = data["choices"][0]
        return data | {"choices": [choice | {"delta": choice["delta"] | {"content": text}}]}

    def events_of_call(self, value: Json) -> list[Json]:
        return [self._chunk(_holding([{"index": sum(part.is_call for part in self.shown)} | value]))]

    def _chunk(self, delta: Json, **more: object) -> Json:
        return self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None, **more}]}

    def document(self) -> Json:
        message = next(iter(self.shown_messages()), {"role": "assistant", "content": ""})
        choices = [without(self._last_choice(), "delta") | {"message": message}]
        whole = {"object": "chat.completion", "choices": choices, "usage": self.last_usage or None}
        return self._finish | self._envelope | whole

    def empty_event(self, *, emphatic: bool) -> Json | None:
        return self._chunk({"content": ""}, **({"usage": {}} if emphatic else {})) if self._envelope else None


def joined_rounds(parts: list[Part]) -> list[Json]:
    """One message, from the parts of one or more replies."""
    message: Json = {"role": "assistant", "content": None}
    for key, value in (item for part in parts if not part.is_call for item in part.value.items()):
        if key in _TEXT_FIELDS and value and (earlier := message.get(key)):
            value = _joined_values(key, [earlier, "\n\n", value])
        if key != "role" and (value or key not in message):
            message[key] = value
    calls = _holding([part.value for part in parts if part.is_call])
    return [message | calls] if calls or message["content"] else []


def joined(deltas: list[Json]) -> Json:
    """What deltas add up to, whether or not we know their fields."""
    fields: dict[str, list[Any]] = {}
    for key, value in (item for delta in deltas for item in delta.items() if item[1] is not None):
        fields.setdefault(key, []).append(value)
    return {key: _joined_values(key, values) for key, values in fields.items()}


def _joined_values(key: str, values: list[Any]) -> Any:
    values = [value for value in values if value] or values[-1:]
    if all(isinstance(value, str) for value in values):
        is_text = key in _TEXT_FIELDS or key in _TEXTS_OF_ENTRIES or len(set(values)) > 1
        return "".join(values) if is_text else values[0]  # any other is only repeated
    if len(values) > 1 and all(isinstance(value, dict) for value in values):
        return joined(values)
    if len(values) > 1 and all(isinstance(value, str | list) for value in values):
        return _joined_entries([entry for value in values for entry in as_parts(value)])
    return values[-1]


def _joined_entries(entries: list[Any]) -> list[Any]:
    """A thought comes as entries of one type and index: its text in pieces, and then its signature."""
    runs: list[list[Any]] = []
    for entry in entries:
        if not (runs and _continues(runs[-1], entry)):
            runs.append([entry])
        elif entry.get("signature") and all(
            entry.get(k) == joined(runs[-1]).get(k) for k in _TEXTS_OF_ENTRIES
        ):
            runs[-1] = [entry]  # some gateways say the whole text again beside its signature
        else:
            runs[-1].append(entry)
    return [joined(run) if run[1:] else run[0] for run in runs]


def _continues(run: list[Any], entry: object) -> bool:
    first, last = run[0], run[-1]
    if not (isinstance(entry, dict) and isinstance(last, dict)) or last.get("signature"):
        return False
    is_other = entry.get("id") and first.get("id") not in (None, entry["id"])
    is_alike = all(first.get(key) == entry.get(key) for key in ("type", "index"))
    return is_alike and not is_other and any(key in first for key in _TEXTS_OF_ENTRIES)
