"""Gemini, bare or inside Code Assist's envelope."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects import sse
from sidecar.dialects.base import Content, Dialect, Image, ResultText, parse_call, prose_in
from sidecar.dialects.splicer import Part, ProviderError, Splicer, count
from sidecar.dialects.sse import Frame
from sidecar.errors import BrokenReply, Refused
from sidecar.jsonio import Json

_ENVELOPES = ("request", "generateContentRequest")  # Code Assist's, and the count route's
_STATUSES = {400: "INVALID_ARGUMENT", 413: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 502: "UNAVAILABLE"}


class Gemini(Dialect):
    name = "gemini"
    history_key = "contents"
    keeps_call_ids = False

    def unwrap(self, body: Json) -> Json:
        request: Json = next((body[key] for key in _ENVELOPES if key in body), body)
        return request

    def wrap(self, request: Json, envelope: Json) -> Json:
        return next((envelope | {key: request} for key in _ENVELOPES if key in envelope), request)

    def check(self, request: Json, *, guarded: bool) -> None:
        if guarded and (_get(request, "generationConfig", {}).get("candidateCount") or 1) > 1:
            raise Refused(
                "an agent's request for several candidates cannot be guarded: leave out `candidateCount`"
            )

    def messages(self, request: Json) -> list[Json]:
        return _listed(request["contents"])

    def is_model(self, message: Json) -> bool:
        return message.get("role") == "model"

    def read(self, message: Json, content: Content) -> None:
        for at, part in enumerate(_listed(message.get("parts"))):
            if signature := _get(part, "thoughtSignature"):
                content.signatures.append(signature)
            if call := _get(part, "functionCall"):
                content.calls.append(call_of(call))
            elif result := _get(part, "functionResponse"):
                where = ("parts", at) if isinstance(message["parts"], list) else ("parts",)
                content.results += _results(
                    result, (*where, _key(part, "functionResponse"), "response"), str(id(part))
                )
            elif isinstance(part.get("text"), str) and not part.get("thought"):
                content.prose.append(part["text"])

    def system_text(self, request: Json) -> str:
        return "\n".join(prose_in(_listed(_get(request, "systemInstruction", {}).get("parts"))))

    def tool_names(self, request: Json) -> list[str]:
        groups = _listed(request.get("tools"))
        return [tool["name"] for group in groups for tool in _get(group, "functionDeclarations", [])]

    def wants_json(self, request: Json) -> bool:
        return bool(_get(_get(request, "generationConfig", {}), "responseMimeType") == "application/json")

    def with_overlay(self, request: Json, text: str) -> Json:
        system = _get(request, "systemInstruction", {})
        parts = [*_listed(system.get("parts")), {"text": text}]
        return request | {_key(request, "systemInstruction"): system | {"parts": parts}}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        new = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.schema} for t in added
        ]
        groups = []
        for group in _listed(request.get("tools")):
            if (key := _key(group, "functionDeclarations")) in group:
                group, new = group | {key: [t for t in group[key] if t["name"] not in withdrawn] + new}, []
            groups.append(group)
        return request | {"tools": groups + ([{"functionDeclarations": new}] if new else [])}

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        config = _get(request, "generationConfig", {})
        shows = {
            key: value
            for key, value in _get(config, "thinkingConfig", {}).items()
            if key.startswith("include")
        }
        amount: Json = {"thinkingLevel": level.upper()} if budget is None else {"thinkingBudget": budget}
        thinking = amount if budget == 0 else shows | amount
        return request | {
            _key(request, "generationConfig"): config | {_key(config, "thinkingConfig"): thinking}
        }

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        *earlier, last = user_side or [{"role": "user"}]
        return [*earlier, last | {"parts": [*_listed(last.get("parts")), {"text": text}]}]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        """Results answer calls by their order, and carry an id only if the call did."""
        if not answers:
            return user_side
        theirs = [part for message in user_side for part in _listed(message.get("parts"))]
        results = [part for part in theirs if _get(part, "functionResponse")]
        parts = []
        for call, answer in zip(self.content_of(reply).calls, answers, strict=True):
            if answer:
                result = {
                    "name": call.name,
                    "response": {"error" if answer.is_error else "output": answer.text},
                }
            elif same_name := [
                part for part in results if _get(part, "functionResponse")["name"] == call.name
            ]:
                part = next(
                    (p for p in same_name if _get(p, "functionResponse").get("id") == call.id), same_name[0]
                )
                results.remove(part)
                result = {key: value for key, value in _get(part, "functionResponse").items() if key != "id"}
            else:
                continue
            parts.append({"functionResponse": ({"id": call.id} if call.id else {}) | result})
        rest = [part for part in theirs if not _get(part, "functionResponse")]
        return [{"role": "user", "parts": parts + results + rest}]

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        parts: list[Json] = (
            [{"inlineData": {"mimeType": image.media_type, "data": image.base64}}] if image else []
        )
        contents = [{"role": "user", "parts": [*parts, {"text": prompt}]}]
        request = {"contents": contents, "generationConfig": {"maxOutputTokens": max_tokens}}
        return self.with_overlay(request, system) if system else request

    def simple_reply(self, model: str, text: str) -> Json:
        content = {"role": "model", "parts": [{"text": text}]}
        return {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "modelVersion": model,
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}

    def splicer(self, envelope: Json) -> Splicer:
        return GeminiSplicer(is_wrapped="request" in envelope)


_SNAKE_CASE = str.maketrans({letter: f"_{letter.lower()}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"})


def _key(holder: Json, name: str) -> str:
    """The API takes each field in snake case too."""
    return name if name in holder or (snake := name.translate(_SNAKE_CASE)) not in holder else snake


def _get(holder: Json, name: str, default: Any = None) -> Any:
    return holder.get(_key(holder, name)) or default


def _listed(value: Any) -> list[Json]:
    """It also takes one object for a list of one."""
    return [value] if isinstance(value, dict) else value or []


def _results(result: Json, path: tuple[str | int, ...], call_id: str) -> list[ResultText]:
    """`call_id` only tells the texts of one result from those of another."""
    response, name = result.get("response") or {}, result["name"]
    texts = [
        ResultText((*path, key), response[key], call_id, name, "error" in response)
        for key in ("output", "content", "result", "error")
        if isinstance(response.get(key), str)
    ]
    return texts or [ResultText(None, "", call_id, name)]


# Gemini's stream: each chunk is a whole reply with the new parts, and the last has a finish reason.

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
