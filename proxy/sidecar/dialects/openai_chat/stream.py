"""Chat's stream: chunks whose delta may mix text, reasoning and pieces of several calls."""

import os
from collections.abc import Iterator

from sidecar import jsonio
from sidecar.conversation import Call, Usage
from sidecar.dialects import openai, sse
from sidecar.dialects.base import parse_call, prose_in
from sidecar.dialects.splicer import Part, ProviderError, Splicer
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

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
        return openai.usage(self.usage, "prompt_tokens", "completion_tokens")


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
