"""Gemini's stream: each chunk is a whole reply with the new parts, and the last has a finish reason."""

from collections.abc import Iterator
from typing import Any

from sidecar.conversation import Call, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import parse_call
from sidecar.dialects.splicer import Part, ProviderError, Splicer, count
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

_PLAIN_TEXT = {"text", "thought"}


def call_of(call: Json) -> Call:
    return parse_call(call.get("id", ""), call["name"], call.get("args"))


class GeminiSplicer(Splicer):
    def __init__(self, *, is_wrapped: bool) -> None:
        super().__init__()
        self._is_wrapped = is_wrapped
        self._envelope: Json = {}
        self._last: Json = {}
        self._is_array = False
        self._needs_gap = False

    def begin(self, *, hold_text: bool = False) -> None:
        super().begin(hold_text=hold_text)
        self._needs_gap = any(_is_prose(part.value) for part in self.shown)

    def feed(self, frame: Frame) -> bytes:
        if (data := frame.data) is None:
            if frame.raw.startswith((b"data:", b"{")):
                raise BrokenReply("the provider sent a chunk that is not JSON")
            return frame.raw
        if "error" in data:
            raise ProviderError(data, frame.raw)
        if self._is_wrapped and "response" in data:
            self._envelope, data = data, data["response"]
        self.usage = data.get("usageMetadata") or self.usage
        if not data.get("candidates"):
            if (data.get("promptFeedback") or {}).get("blockReason"):
                self._last, self.ending = data, "cut"
                return b""
            return frame.raw
        candidate = data["candidates"][0]
        values = (candidate.get("content") or {}).get("parts") or []
        if reason := candidate.get("finishReason"):
            self.ending = "finished" if reason == "STOP" else "cut"
        if reason or self.ending is None:
            self._last = data
        if any(value.get("functionCall", {}).get("willContinue") for value in values):
            raise BrokenReply("tool calls that are streamed in pieces cannot be guarded")
        parts = [self.add(value, is_call="functionCall" in value) for value in values]
        is_plain = len(parts) == 1 and not reason
        shown = (self.show(part, frame if is_plain else self._chunk(part.value)) for part in parts)
        return b"".join(shown) if parts or reason else frame.raw

    def _response(self, values: list[Json], *, is_last: bool) -> Json:
        response = (
            dict(self._last) if is_last else {k: v for k, v in self._last.items() if k != "usageMetadata"}
        )
        if "candidates" in response or not is_last:
            candidate = response["candidates"][0] if is_last else {"index": 0}
            response["candidates"] = [candidate | {"content": {"role": "model", "parts": values}}]
        if is_last and self.usage:
            response["usageMetadata"] = self.usage
        return self._envelope | {"response": response} if self._is_wrapped else response

    def _chunk(self, value: Json) -> Frame:
        return sse.frame(self._response([value], is_last=False))

    def renumbered(self, part: Part, frame: Frame) -> bytes:
        if self._needs_gap and _is_prose(part.value):
            self._needs_gap = False
            gap = Part({"text": "\n\n"}, is_call=False, is_held=False)
            self.shown.insert(-1, gap)
            return self._chunk(gap.value).raw + frame.raw
        return frame.raw

    def messages_of(self, parts: list[Part]) -> list[Json]:
        values: list[Json] = []
        for value in (part.value for part in parts):
            last = values[-1] if values else {}
            if value.keys() <= _PLAIN_TEXT and value.keys() == last.keys():
                values[-1] = last | {"text": last.get("text", "") + value.get("text", "")}
            elif value != {"text": ""}:
                values.append(value)
        return [{"role": "model", "parts": values}] if values else []

    def call_of(self, value: Json) -> Call:
        return call_of(value["functionCall"])

    def with_args(self, value: Json, args: Json) -> Json:
        return value | {"functionCall": value["functionCall"] | {"args": args}}

    def frames_of_call(self, value: Json) -> Iterator[Frame]:
        yield self._chunk(value)

    def frames_of_document(self, document: Any) -> Iterator[Frame]:
        self._is_array |= isinstance(document, list)  # a stream that was asked for without alt=sse
        return map(sse.frame, document if isinstance(document, list) else [document])

    def close(self) -> bytes:
        return sse.frame(self._response([{"text": ""}], is_last=True)).raw

    def document(self) -> Any:
        values = [value for message in self.shown_messages() for value in message["parts"]]
        response = self._response(values, is_last=True)
        return [response] if self._is_array else response

    def keepalive(self, *, emphatic: bool) -> bytes:
        return self._chunk({"text": " ", "thought": True} if emphatic else {"text": ""}).raw

    def failure(self, error: Json) -> bytes:
        return sse.frame(error).raw

    def read_usage(self) -> Usage:
        read, reasoning = (
            count(self.usage, "cachedContentTokenCount"),
            count(self.usage, "thoughtsTokenCount"),
        )
        return Usage(
            input=max(count(self.usage, "promptTokenCount") - read, 0),
            cache_read=read,
            output=count(self.usage, "candidatesTokenCount") + reasoning,
            reasoning=reasoning,
        )


def _is_prose(value: Json) -> bool:
    return bool(value.get("text")) and not value.get("thought")
