"""Gemini, bare or inside Code Assist's envelope."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from sidecar.conversation import Answer, Call, Tool, Usage
from sidecar.dialects.base import (
    Content,
    Dialect,
    Image,
    ResultText,
    agents_name,
    declared,
    parse_call,
    prose_in,
    without,
)
from sidecar.dialects.splicer import Event, Part, Splicer, count, found, text_in, tier_of
from sidecar.errors import Refused
from sidecar.jsonio import Json

_ENVELOPES = ("request", "generateContentRequest")  # Code Assist's, and the count route's
_OPENAPI_KEYWORDS = ("type", "description", "properties", "required", "items", "enum", "anyOf")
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

    def wants_stream(self, request: Json, url: str) -> bool:
        return ":streamGenerateContent" in unquote(url) and "alt=sse" in url

    def read(self, message: Json, content: Content) -> None:
        for at, part in enumerate(_listed(message.get("parts"))):
            if signature := text_in(part, _key(part, "thoughtSignature")):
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

    def system_parts(self, request: Json) -> list[str]:
        return prose_in(_listed(_get(request, "systemInstruction", {}).get("parts")))

    def plain_tools(self, request: Json) -> list[Tool]:
        tools = (
            t for group in _listed(request.get("tools")) for t in _get(group, "functionDeclarations", [])
        )
        return [declared(t, "parametersJsonSchema", "parameters_json_schema", "parameters") for t in tools]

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
        # Claude behind this route takes a schema only as `parameters`, so ours go where the agent's do.
        theirs = [
            t for group in _listed(request.get("tools")) for t in _get(group, "functionDeclarations", [])
        ]
        field = "parameters" if any("parameters" in tool for tool in theirs) else "parametersJsonSchema"
        new = [
            {"name": t.name, "description": t.description}
            | {field: _as_openapi(t.schema) if field == "parameters" else t.schema}
            for t in added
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
                part for part in results if _get(part, "functionResponse")["name"] == agents_name(call)
            ]:
                part = next(
                    (p for p in same_name if _get(p, "functionResponse").get("id") == call.id), same_name[0]
                )
                results.remove(part)
                result = {key: value for key, value in _get(part, "functionResponse").items() if key != "id"}
                result["name"] = call.name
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


def _as_openapi(schema: Json) -> Json:
    """`parameters` refuses the keywords that only JSON Schema has."""
    kept = {key: value for key, value in schema.items() if key in _OPENAPI_KEYWORDS}
    if "properties" in kept:
        kept["properties"] = {name: _as_openapi(inner) for name, inner in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = _as_openapi(kept["items"])
    if "anyOf" in kept:
        kept["anyOf"] = list(map(_as_openapi, kept["anyOf"]))
    return kept


def _results(result: Json, path: tuple[str | int, ...], call_id: str) -> list[ResultText]:
    """`call_id` only tells the texts of one result from those of another."""
    response, name = result.get("response") or {}, result["name"]
    texts = [
        ResultText((*path, key), response[key], call_id, name, "error" in response)
        for key in ("output", "content", "result", "error")
        if isinstance(response.get(key), str)
    ]
    return texts or [ResultText(None, "", call_id, name)]


# The stream: each chunk is a whole reply with the new parts, and the last has a finish reason.

_PLAIN_TEXT = {"text", "thought"}
_STEP = re.compile(r"""\.([^.[]+)|\[(\d+)]|\[['"](.*?)['"]]""")  # of a JSON path


def call_of(call: Json) -> Call:
    return parse_call(call.get("id"), call.get("name"), call.get("args"))


class GeminiSplicer(Splicer):
    """A part is a call, or a run of the provider's other parts."""

    signs_of_calls = rb"function_?[cC]all"
    has_one_text = True

    def __init__(self, *, is_wrapped: bool) -> None:
        super().__init__()
        self._envelope: Json | None = {} if is_wrapped else None
        self._head: Json = {}  # the fields that every chunk repeats
        self._last: Json = {}
        self._is_array = False

    def begin(self, *, hold_text: bool = False, hold_from: tuple[str, ...] = ()) -> None:
        super().begin(hold_text=hold_text, hold_from=hold_from)
        self._searches = 0

    def read(self, data: Json) -> Iterator[Event]:
        if data.get("error"):
            self.error = data
        response = data
        if "candidates" not in data and isinstance(data.get("response"), dict):
            self._envelope, response = without(data, "response"), data["response"]
        self.take_usage(response.get("usageMetadata"))
        self._head = {key: response[key] for key in ("modelVersion", "responseId") if key in response}
        candidates = response.get("candidates") or []
        for each in candidates:
            self._searches = len(found(each, "groundingMetadata", "webSearchQueries") or ()) or self._searches
        values = [value for each in candidates for value in _listed((each.get("content") or {}).get("parts"))]
        reason = next((each["finishReason"] for each in candidates if each.get("finishReason")), None)
        is_end = reason or (not candidates and (response.get("promptFeedback") or {}).get("blockReason"))
        # The sidecar's own reply has no envelope yet.
        is_bare = response is data and self._envelope is not None
        is_plain = len(values) == 1 and not (is_end or is_bare or self.error)
        for value in values:
            prose = "" if value.get("thought") else text_in(value, "text")
            part = self._part_for(value)
            yield Event(data if is_plain else self._chunk(value), part, "" if part.is_call else prose)
        if is_end:
            self._last, self.ending = response, "finished" if reason == "STOP" else "cut"
            yield Event(self._closing([{"text": ""}]))
        if self.error is data:
            yield Event({"error": data["error"]})
        elif not (values or is_end):
            yield Event(data)

    def _part_for(self, value: Json) -> Part:
        last, call = self.parts[-1] if self.parts else None, value.get(_key(value, "functionCall"))
        part = None
        if call is not None and not call.get("name"):  # Vertex streams arguments, and an empty call ends them
            part = next((part for part in reversed(self.parts) if part.is_call and not part.is_done), None)
        if part is None and call:
            part = self.add({}, is_call=True)
        elif part is None:
            part = last if last and not last.is_call else self.add({})
        part.pieces.append(value)
        part.is_done = not (call or {}).get("willContinue")
        return part

    def events_of_document(self, document: Any) -> list[Json]:
        self._is_array |= isinstance(document, list)  # a stream that was asked for without alt=sse
        return [dict(chunk) for chunk in (document if isinstance(document, list) else [document])]

    def complete(self, part: Part) -> None:
        part.value = _joined_call(part.pieces) if part.is_call else {"parts": _joined_texts(part.pieces)}

    def messages_of(self, parts: list[Part]) -> list[Json]:
        values = [
            value for part in parts for value in ([part.value] if part.is_call else part.value["parts"])
        ]
        return [{"role": "model", "parts": values}] if values else []

    def call_of(self, value: Json) -> Call:
        return call_of(value["functionCall"])

    def read_usage(self) -> Usage:
        read, reasoning = (
            count(self.usage, key) for key in ("cachedContentTokenCount", "thoughtsTokenCount")
        )
        fetched = count(self.usage, "toolUsePromptTokenCount")
        return Usage(
            input=max(count(self.usage, "promptTokenCount") - read, 0),
            cache_read=read,
            output=count(self.usage, "candidatesTokenCount") + reasoning,
            reasoning=reasoning,
            tier=tier_of(text_in(self.usage, "serviceTier") + text_in(self.usage, "trafficType")),
            # What the provider's own tools fetched is billed as input, but is no part of the next prompt.
            others=(("", Usage(input=fetched)),) if fetched else (),
            searches=self._searches,
        )

    def _wrapped(self, response: Json) -> Json:
        return response if self._envelope is None else self._envelope | {"response": response}

    def _chunk(self, value: Json) -> Json:
        candidate = {"content": {"role": "model", "parts": [value]}, "index": 0}
        return self._wrapped({"candidates": [candidate]} | self._head)

    def _closing(self, values: list[Json]) -> Json:
        response: Json = self._last | ({"usageMetadata": self.last_usage} if self.last_usage else {})
        candidates: list[Json] = response.get("candidates", [] if "promptFeedback" in response else [{}])
        if candidates:
            response["candidates"] = [candidates[0] | {"content": {"role": "model", "parts": values}}]
        return self._wrapped(response)

    def framed(self, data: Json) -> list[Json]:
        return [data] if self.is_last or self.ending is None else []

    def with_call(self, value: Json, call: Call) -> Json:
        return value | {"functionCall": value["functionCall"] | {"name": call.name, "args": call.args}}

    def with_prose(self, data: Json, text: str) -> Json:
        response = data if "candidates" in data else data["response"]
        (value,) = (
            v for each in response["candidates"] for v in _listed(each.get("content", {}).get("parts"))
        )
        return self._chunk(value | {"text": text})

    def events_of_call(self, value: Json) -> list[Json]:
        return [self._chunk(value)]

    def document(self) -> Any:
        values: list[Json] = []
        for part in self.shown:
            is_after_text = part.prose and any(_is_prose(value) for value in values)
            values += [{"text": "\n\n"}] if is_after_text else []
            values += [value for message in self.messages_of([part]) for value in message["parts"]]
        return [self._closing(values)] if self._is_array else self._closing(values)

    def empty_event(self, *, emphatic: bool) -> Json:
        return self._chunk({"text": " ", "thought": True} if emphatic else {"text": ""})


def _is_prose(value: Json) -> bool:
    return bool(value.get("text")) and not value.get("thought")


def _joined_texts(values: list[Json]) -> list[Json]:
    """A signature stays on its own part, but for a thought's: Claude signs a thought after its text."""
    runs: list[list[Json]] = []
    for value in values:
        last = runs[-1][-1] if runs else {}
        is_plain = value.keys() - ({"thoughtSignature"} if value.get("thought") else set()) <= _PLAIN_TEXT
        if is_plain and last and last.keys() <= _PLAIN_TEXT and last.get("thought") == value.get("thought"):
            runs[-1].append(value)
        elif any(without(value, "thought").values()):
            runs.append([value])
    return [
        run[-1] | {"text": "".join(text_in(v, "text") for v in run)} if run[1:] else run[0] for run in runs
    ]


def _joined_call(values: list[Json]) -> Json:
    whole: Json = {}
    call: Json = {}
    texts: dict[str, list[str]] = {}
    args: Json = {}
    for value in values:
        piece = _get(value, "functionCall", {})
        whole |= without(value, "functionCall", "function_call")
        call |= without(piece, "partialArgs", "willContinue")
        for each in piece.get("partialArgs") or ():
            if "stringValue" in each:
                texts.setdefault(each["jsonPath"], []).append(each["stringValue"])
            _put(args, each["jsonPath"], each.get("numberValue", each.get("boolValue")))
    for path, pieces in texts.items():
        _put(args, path, "".join(pieces))
    return whole | {"functionCall": call | ({"args": (call.get("args") or {}) | args} if args else {})}


def _put(holder: Any, path: str, value: object) -> None:
    steps = [int(number) if number else name or quoted for name, number, quoted in _STEP.findall(path)]
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        empty: object = [] if isinstance(following, int) else {}
        if isinstance(step, str):
            holder.setdefault(step, empty)
        elif step == len(holder):
            holder.append(empty)
        if following is None:
            holder[step] = value
        holder = holder[step]
