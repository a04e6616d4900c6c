"""Anthropic's stream: message_start, numbered blocks, message_delta, message_stop."""

from collections.abc import Iterator

from sidecar import jsonio
from sidecar.conversation import Call, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import parse_call
from sidecar.dialects.splicer import Ending, Part, ProviderError, Splicer, count
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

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
