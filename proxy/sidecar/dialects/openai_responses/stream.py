"""The Responses stream: numbered events about numbered items, then the whole response once more."""

from collections.abc import Iterator

from sidecar.conversation import Call, Usage
from sidecar.dialects import openai, sse
from sidecar.dialects.openai_responses import items
from sidecar.dialects.splicer import Part, ProviderError, Splicer
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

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
            part = self._items[index] = self.add(item, is_call=item.get("type") in items.CALL_TYPES)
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
        unjudged = [i for i in output if i.get("type") in items.CALL_TYPES and i.get("call_id") not in known]
        late = enumerate(unjudged if self.parts else output, len(self.parts))
        shown = b"".join(self.feed(frame) for at, item in late for frame in _frames_of_item(at, item))
        if data["type"] == "response.incomplete" or response.get("status", "completed") != "completed":
            self.ending = "cut"
        else:
            self.ending = "paused" if any(items.awaits_agent(p.value) for p in self.parts) else "finished"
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
        return items.call_of(value)

    def with_args(self, value: Json, args: Json) -> Json:
        return items.with_args(value, args)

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
        return openai.usage(self.usage, "input_tokens", "output_tokens")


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
