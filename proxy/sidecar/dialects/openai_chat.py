"""OpenAI Chat Completions, and the many servers that speak it."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Sequence

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import Content, Dialect, Image, as_parts, parse_call, prose_in, results_in
from sidecar.dialects.splicer import Part, ProviderError, Splicer, count
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply, Refused
from sidecar.jsonio import Json

# Servers add fields to a reply that they refuse in a request. These, and those that start so, they want back.
_SAID = ("role", "content", "tool_calls", "tool_call_id")
_REPLAYED = (*_SAID, "reasoning", "thinking", "extra_content")


class OpenAIChat(Dialect):
    name = "openai_chat"

    def check(self, request: Json, *, guarded: bool) -> None:
        if guarded and (request.get("n") or 1) > 1:
            raise Refused("an agent's request for several choices cannot be guarded: leave out `n`")
        if guarded and request.get("functions"):
            raise Refused("an agent's request with `functions` cannot be guarded: use `tools`")

    def is_model(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def read(self, message: Json, content: Content) -> None:
        if message.get("role") == "tool":
            content.results += results_in(
                message.get("content"), ("content",), message.get("tool_call_id", "")
            )
        elif message.get("role") not in SYSTEM_ROLES:
            content.prose += prose_in(message.get("content"))
            content.calls += map(call_of, message.get("tool_calls") or ())

    def system_text(self, request: Json) -> str:
        return "\n".join(
            text for message in _leading_system(request) for text in prose_in(message.get("content"))
        )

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
        kept = [tool for tool in request.get("tools") or () if _name(tool) not in withdrawn]
        return request | {"tools": kept + [{"type": "function", "function": declaration(t)} for t in added]}

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        if isinstance(request.get("reasoning"), dict):  # OpenRouter's form, which takes a level or a budget
            rest = {key: value for key, value in request["reasoning"].items() if key != "max_tokens"}
            return request | {"reasoning": rest | {"effort": level}}
        allowed = level == "none" or can_reason(request, request.get("reasoning_effort"))
        return request | {"reasoning_effort": level} if allowed else request

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        if not user_side or user_side[-1].get("role") not in ("user", "tool"):
            return [*user_side, {"role": "user", "content": text}]
        # Some servers refuse a user message after a tool's, or two in a row.
        return [*user_side[:-1], _extended(user_side[-1], text)]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = self.content_of(reply).calls
        ours = [
            {"role": "tool", "tool_call_id": call.id, "content": answer.text}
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

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        return [{key: value for key, value in m.items() if key.startswith(_REPLAYED)} for m in reply]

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
        return ChatSplicer()


def _name(tool: Json) -> str:
    return str((tool.get("function") or tool.get("custom") or {}).get("name", ""))


def _leading_system(request: Json) -> list[Json]:
    return list(itertools.takewhile(lambda message: message.get("role") in SYSTEM_ROLES, request["messages"]))


def _extended(message: Json, text: str) -> Json:
    content = message.get("content")
    return message | {
        "content": f"{content}\n\n{text}" if isinstance(content, str) else as_parts(content) + as_parts(text)
    }


# What OpenAI's two dialects have in common.

SYSTEM_ROLES = ("system", "developer")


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


def usage_of(figures: Json, prompt: str, completion: str) -> Usage:
    read = count(figures, f"{prompt}_details", "cached_tokens") or count(figures, "prompt_cache_hit_tokens")
    written = count(figures, f"{prompt}_details", "cache_write_tokens")
    return Usage(
        input=max(count(figures, prompt) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=count(figures, completion),
        reasoning=count(figures, f"{completion}_details", "reasoning_tokens"),
    )


# Chat's stream: chunks whose delta may mix text, reasoning and pieces of several calls.

DONE = b"data: [DONE]\n\n"
_CUT_ENDINGS = ("length", "content_filter", "error", "model_length", "insufficient_system_resource")
_TEXT_FIELDS = ("content", "refusal", "reasoning", "reasoning_content", "reasoning_text")


def call_of(value: Json) -> Call:
    if custom := value.get("custom"):
        return Call(value.get("id", ""), custom["name"], {"input": custom.get("input", "")})
    return parse_call(value.get("id", ""), value["function"]["name"], value["function"].get("arguments"))


class ChatSplicer(Splicer):
    """A reply has one part for all its text and reasoning, and one for each call."""

    def __init__(self) -> None:
        super().__init__()
        self._envelope: Json = {}
        self._text: Part | None = None
        self._calls: dict[object, Part] = {}
        self._finish: Json = {}
        self._usage_chunk: Json | None = None
        self._needs_gap = False
        self._has_role = False

    def begin(self, *, hold_text: bool = False) -> None:
        super().begin(hold_text=hold_text)
        self._calls, self._finish = {}, {}
        self._text = self.add({})
        self._needs_gap = any(part.value.get("content") for part in self.shown)

    def feed(self, frame: Frame) -> bytes:
        if (data := frame.data) is None:
            return self._feed_other(frame)
        if data.get("error"):
            raise ProviderError(data, frame.raw)
        if data.get("usage"):
            self.usage = data["usage"]
        if not data.get("choices"):
            if not data.get("usage"):
                return frame.raw
            self._usage_chunk = data
            return b""
        self._envelope = self._envelope or {k: v for k, v in data.items() if k not in ("choices", "usage")}
        choice = data["choices"][0]
        delta = dict(choice.get("delta") or {})
        pieces = delta.pop("tool_calls", None) or ()
        for piece in pieces:
            self._take_call(piece)
        if reason := choice.get("finish_reason"):
            self.ending = "cut" if reason in _CUT_ENDINGS else "finished"
            self._finish = data | {"choices": [choice | {"delta": {}}]}
        if pieces or reason:
            if not any(delta.values()):
                return b""
            frame = sse.frame(
                self._envelope | {"choices": [choice | {"delta": delta, "finish_reason": None}]}
            )
        return self._take_text(delta, frame)

    def _feed_other(self, frame: Frame) -> bytes:
        if b"[DONE]" in frame.raw:
            self.ending = self.ending or "finished"
            return b""
        if frame.raw.startswith(b"data:") and frame.raw[5:].strip():
            raise BrokenReply("the provider sent a chunk that is not JSON")
        return frame.raw

    def _take_text(self, delta: Json, frame: Frame) -> bytes:
        assert self._text is not None
        for key, value in delta.items():
            if key in _TEXT_FIELDS and isinstance(value, str):
                self._text.extend(key, value)
            elif key == "content" and isinstance(value, list):
                self._text.extend(key, "".join(prose_in(value)))
            elif isinstance(value, list):
                _extend_list(self._text.value.setdefault(key, []), value)
            elif value is not None:
                self._text.value[key] = value
        return self.show(self._text, frame)

    def _take_call(self, piece: Json) -> None:
        # Some servers send no index, and some give every call the same one.
        kind = "custom" if piece.get("custom") else "function"
        inner = dict(piece.get(kind) or {})
        part = self._calls.get(piece.get("index"))
        is_another = piece["id"] != part.value["id"] if part and piece.get("id") else "index" not in piece
        if part is None or (is_another and inner.get("name")):
            start = {
                "id": piece.get("id") or f"call_{os.urandom(12).hex()}",
                "type": kind,
                kind: {"name": ""},
            }
            part = self._calls[piece.get("index")] = self.add(start, is_call=True)
        field = "input" if kind == "custom" else "arguments"
        text = inner.pop(field, None) or ""
        part.extend(field, text if isinstance(text, str) else jsonio.dumps(text).decode())
        part.value[part.value["type"]] |= {key: value for key, value in inner.items() if value}
        part.value |= {
            key: value for key, value in piece.items() if value and key not in ("index", "id", kind)
        }

    def renumbered(self, part: Part, frame: Frame) -> bytes:
        assert frame.data is not None
        choice = frame.data["choices"][0]
        delta = choice.get("delta") or {}
        if part.is_call:
            index = sum(other.is_call for other in self.shown) - 1
            delta = {"tool_calls": [{"index": index} | part.value]}
        elif not self.is_altered:
            self._has_role |= bool(delta.get("role"))
            return frame.raw
        elif self._needs_gap and delta.get("content") and isinstance(delta["content"], str):
            delta, self._needs_gap = delta | {"content": "\n\n" + delta["content"]}, False
        # SDKs join the strings of successive deltas, so the role must be said once only.
        delta = {key: value for key, value in delta.items() if key != "role"}
        if not self._has_role:
            delta, self._has_role = {"role": "assistant"} | delta, True
        return sse.frame(frame.data | self._envelope | {"choices": [choice | {"delta": delta}]}).raw

    def complete(self) -> None:
        for part in self.parts:
            part.join(part.value[part.value["type"]] if part.is_call else part.value)

    def messages_of(self, parts: list[Part]) -> list[Json]:
        message: Json = {"role": "assistant", "content": None}
        for part in (part for part in parts if not part.is_call):
            for key, value in part.value.items():
                if key in _TEXT_FIELDS and message.get(key):
                    message[key] += f"\n\n{value}" if value else ""
                elif value or key == "reasoning_content":
                    message[key] = value
        if calls := [self._sendable(part.value) for part in parts if part.is_call]:
            message["tool_calls"] = calls
        return [message] if calls or message["content"] else []

    def _sendable(self, value: Json) -> Json:
        """Servers refuse the empty or broken arguments that they have sent themselves."""
        return value if call_of(value).args else self.with_args(value, {})

    def call_of(self, value: Json) -> Call:
        return call_of(value)

    def with_args(self, value: Json, args: Json) -> Json:
        if "custom" in value:
            return value | {"custom": value["custom"] | args}
        return value | {"function": value["function"] | {"arguments": jsonio.dumps(args).decode()}}

    def frames_of_call(self, value: Json) -> Iterator[Frame]:
        yield self._chunk({})

    def frames_of_document(self, document: Json) -> Iterator[Frame]:
        choice = dict(document["choices"][0])
        delta = dict(choice.pop("message"))
        delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(delta.get("tool_calls") or ())]
        choice |= {"delta": delta, "finish_reason": choice.get("finish_reason") or "stop"}
        yield sse.frame(document | {"object": "chat.completion.chunk", "choices": [choice]})

    def _chunk(self, delta: Json) -> Frame:
        return sse.frame(self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def _last_choice(self) -> Json:
        choice: Json = (self._finish.get("choices") or [{"index": 0, "delta": {}}])[0]
        if self.ending == "finished" and (self.is_altered or not self._finish):
            return choice | {"finish_reason": "tool_calls" if self.shows_calls else "stop"}
        return choice

    def close(self) -> bytes:
        chunks = [self._finish | {"choices": [self._last_choice()]}, *filter(None, [self._usage_chunk])]
        return b"".join(sse.frame(chunk | self._envelope).raw for chunk in chunks) + DONE

    def document(self) -> Json:
        message = next(iter(self.shown_messages()), {"role": "assistant", "content": ""})
        choice = {key: value for key, value in self._last_choice().items() if key != "delta"}
        extra = {
            "object": "chat.completion",
            "choices": [choice | {"message": message}],
            "usage": self.usage or None,
        }
        return self._envelope | extra

    def keepalive(self, *, emphatic: bool) -> bytes:
        choice: Json = {"index": 0, "delta": {"content": ""}, "finish_reason": None}
        choice |= {"usage": {}} if emphatic else {}
        return sse.frame(self._envelope | {"choices": [choice]}).raw if self._envelope else b""

    def failure(self, error: Json) -> bytes:
        return sse.frame(error).raw

    def read_usage(self) -> Usage:
        return usage_of(self.usage, "prompt_tokens", "completion_tokens")


def _extend_list(items: list[Json], more: list[Json]) -> None:
    """OpenRouter streams each entry of `reasoning_details` in pieces that share an index and a type."""
    for item in more:
        last = items[-1] if items and isinstance(item, dict) else {}
        field = next((key for key in ("text", "summary") if key in last), None)
        if field and "index" in item and all(last.get(key) == item.get(key) for key in ("index", "type")):
            joined = {field: (last[field] or "") + (item.get(field) or "")}
            items[-1] = last | {key: value for key, value in item.items() if value} | joined
        else:
            items.append(item)
