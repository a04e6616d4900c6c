"""Ollama's own API. It is close to Chat Completions, but streams lines of JSON, and calls may have no id."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from sidecar.conversation import Answer, Call, Usage
from sidecar.dialects.base import Content, Image, agents_name, without
from sidecar.dialects.frames import JsonLines
from sidecar.dialects.openai_chat import OpenAIChat, call_of, joined, joined_rounds
from sidecar.dialects.splicer import Event, Part, Splicer, count, text_in
from sidecar.jsonio import Json

_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}


class Ollama(OpenAIChat):
    name = "ollama"
    keeps_call_ids = False

    def has_history(self, request: Json) -> bool:
        """Web applications have an `/api/chat` too."""
        return super().has_history(request) and isinstance(request.get("model"), str)

    def wants_stream(self, request: Json, url: str) -> bool:
        return request.get("stream") is not False

    def read(self, message: Json, content: Content) -> None:
        before = len(content.results)
        super().read(message, content)
        # The id only tells one result from another, as they answer calls by name and order.
        content.results[before:] = [
            result._replace(call_id=str(id(message)), name=_tool_of(message))
            for result in content.results[before:]
        ]

    def wants_json(self, request: Json) -> bool:
        return bool(request.get("format"))

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        return request | {"think": level != "none" and _LEVELS.get(level, level)}

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        theirs, results = list(user_side), []
        for call, answer in zip(self.content_of(reply).calls, answers, strict=True):
            fitting = (
                m for m in theirs if m.get("role") == "tool" and _tool_of(m) in ("", agents_name(call))
            )
            if answer:
                ours = {"role": "tool", "tool_name": call.name, "content": answer.text}
                results.append(ours | ({"tool_call_id": call.id} if call.id else {}))
            elif result := next(fitting, None):
                theirs.remove(result)
                results.append(result | ({"tool_name": call.name} if "tool_name" in result else {}))
        return results + theirs

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        return reply

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        message = {"role": "user", "content": prompt} | ({"images": [image.base64]} if image else {})
        request = {
            "model": model,
            "messages": [message],
            "options": {"num_predict": max_tokens},
            "stream": False,
        }
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, system, prompt, max_tokens)
        # With another size of context, the server would load the model anew.
        return request | {"options": (like.get("options") or {}) | request["options"]}

    def simple_reply(self, model: str, text: str) -> Json:
        head = {"model": model, "created_at": datetime.now(UTC).isoformat()}
        return head | {"message": {"role": "assistant", "content": text}, "done": True, "done_reason": "stop"}

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": message}

    def splicer(self, envelope: Json) -> Splicer:
        return OllamaSplicer(asks_for_stream=self.wants_stream(envelope, ""))


def _tool_of(result: Json) -> str:
    return text_in(result, "tool_name") or text_in(result, "name")


class OllamaSplicer(Splicer):
    """Each line has a piece of the message, in which calls are whole. The last is `done`."""

    framing = JsonLines
    signs_of_calls = rb"tool_calls"
    has_one_text = True

    def __init__(self, *, asks_for_stream: bool) -> None:
        super().__init__()
        self._asks_for_stream = asks_for_stream
        self._head: Json = {}
        self._last: Json = {}

    def starts_stream(self, start: bytes) -> bool:
        return self._asks_for_stream

    def read(self, data: Json) -> Iterator[Event]:
        self._head = {key: data[key] for key in ("model", "created_at") if key in data} or self._head
        message, is_end = data.get("message") or {}, data.get("done") or data.get("error")
        said, calls = without(message, "tool_calls"), message.get("tool_calls") or ()
        if any(without(said, "role").values()):
            part = next((part for part in self.parts if not part.is_call), None) or self.add({})
            part.pieces.append(said)
            yield Event(self._line(said) if calls or is_end else data, part, text_in(said, "content"))
        elif not (calls or is_end):
            yield Event(data)
        for call in calls:
            yield Event({}, self.add(call, is_call=True))
        if data.get("error"):
            self.error = {"error": data["error"]}
            yield Event(self.error)
        elif is_end:
            self._last = data | {"message": {"role": "assistant", "content": ""}}
            self.take_usage({key: data[key] for key in ("prompt_eval_count", "eval_count") if key in data})
            self.ending = "finished" if data.get("done_reason") in (None, "stop") else "cut"
            yield Event(self._last | self.last_usage)

    def events_of_document(self, document: Json) -> list[Json]:
        return [document | {"done": True}]

    def complete(self, part: Part) -> None:
        part.value = part.value if part.is_call else joined(part.pieces)

    def messages_of(self, parts: list[Part]) -> list[Json]:
        return [message | {"content": message["content"] or ""} for message in joined_rounds(parts)]

    def call_of(self, value: Json) -> Call:
        return call_of(value)

    def read_usage(self) -> Usage:
        return Usage(input=count(self.usage, "prompt_eval_count"), output=count(self.usage, "eval_count"))

    def _line(self, message: Json) -> Json:
        return self._head | {"message": {"role": "assistant", "content": ""} | message, "done": False}

    def framed(self, data: Json) -> list[Json]:
        return [data] if self.is_last or not data.get("done") else []

    def with_call(self, value: Json, call: Call) -> Json:
        return value | {"function": value["function"] | {"name": call.name, "arguments": call.args}}

    def with_prose(self, data: Json, text: str) -> Json:
        return data | {"message": data["message"] | {"content": text}}

    def events_of_call(self, value: Json) -> list[Json]:
        return [self._line({"tool_calls": [value]})]

    def document(self) -> Json:
        return (
            self._last
            | self.last_usage
            | {"message": next(iter(self.shown_messages()), self._last["message"])}
        )

    def empty_event(self, *, emphatic: bool) -> Json:
        return self._line({})

    def events_of_error(self, error: Json) -> list[Json]:
        detail = error.get("error")
        return [{"error": detail.get("message", "") if isinstance(detail, dict) else detail}]
