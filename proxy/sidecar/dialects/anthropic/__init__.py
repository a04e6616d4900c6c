"""Anthropic Messages."""

import os
from collections.abc import Collection, Sequence

from sidecar.conversation import Answer, Tool
from sidecar.dialects.anthropic import marks as cache_marks
from sidecar.dialects.anthropic.stream import AnthropicSplicer
from sidecar.dialects.base import Content, Dialect, Image, Marks, as_parts, parse_call, prose_in, results_in
from sidecar.errors import Refused
from sidecar.jsonio import Json

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic(Dialect):
    name = "anthropic"
    chains_reasoning = True

    def check(self, request: Json, *, guarded: bool) -> None:
        if request.get("thread"):
            # On this code, agents send their whole history for the rest of the run.
            raise Refused(
                "threads are not supported: send the whole history", code="thread_unsupported_request"
            )

    def is_model(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def read(self, message: Json, content: Content) -> None:
        if message.get("role") == "system":
            return
        for at, block in enumerate(as_parts(message.get("content"))):
            match block.get("type"):
                case "text":
                    content.prose.append(block["text"])
                case "compaction":
                    content.prose.append(block.get("content") or "")
                case "tool_use":
                    content.calls.append(parse_call(block["id"], block["name"], block.get("input")))
                case "tool_result":
                    path, failed = ("content", at, "content"), bool(block.get("is_error"))
                    content.results += results_in(
                        block.get("content"), path, block["tool_use_id"], is_error=failed
                    )
                case "thinking" | "redacted_thinking":
                    content.signatures.append(block.get("signature") or block.get("data") or "")

    def system_text(self, request: Json) -> str:
        inline = [message for message in request["messages"][:3] if message.get("role") == "system"]
        sources = [request.get("system"), *(message.get("content") for message in inline)]
        return "\n".join(text for source in sources for text in prose_in(source))

    def tool_names(self, request: Json) -> list[str]:
        return [tool.get("name", "") for tool in request.get("tools") or ()]

    def wants_json(self, request: Json) -> bool:
        return bool(request.get("output_format") or (request.get("output_config") or {}).get("format"))

    def cache_seconds(self, request: Json) -> int | None:
        mark = cache_marks.last_mark(request)
        return None if mark is None else 3600 if mark.get("ttl") == "1h" else 300

    def with_overlay(self, request: Json, text: str) -> Json:
        return request | {"system": as_parts(request.get("system")) + as_parts(text)}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        kept = [tool for tool in request.get("tools") or () if tool.get("name") not in withdrawn]
        new = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in added
        ]
        return request | {"tools": kept + new}

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        if level == "xhigh" and (request.get("thinking") or {}).get("type") == "disabled":
            level = "high"
        return request | {"output_config": (request.get("output_config") or {}) | {"effort": level}}

    def with_marks(self, request: Json, marks: Marks) -> Json:
        return cache_marks.place(request, marks)

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        # A system message may follow the user's, and must then stay last.
        for at, message in reversed(list(enumerate(user_side))):
            if message.get("role") == "user":
                longer = message | {"content": as_parts(message["content"]) + as_parts(text)}
                return [*user_side[:at], longer, *user_side[at + 1 :]]
        return [{"role": "user", "content": as_parts(text)}, *user_side]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = self.content_of(reply).calls
        ours = [
            {"type": "tool_result", "tool_use_id": call.id, "content": answer.text}
            | ({"is_error": True} if answer.is_error else {})
            for call, answer in zip(calls, answers, strict=True)
            if answer
        ]
        if not ours:
            return user_side
        first, *rest = user_side or [{"role": "user", "content": []}]
        order = {call.id: at for at, call in enumerate(calls)}
        blocks = sorted(
            as_parts(first["content"]) + ours,
            key=lambda block: order.get(block.get("tool_use_id", ""), len(order)),
        )
        return [first | {"content": blocks}, *rest]

    def unmarked(self, message: Json) -> Json:
        return cache_marks.unmarked(message)

    def carry_marks(self, source: list[Json], target: list[Json]) -> list[Json]:
        mark = cache_marks.mark_of(source[-1])
        return [*target[:-1], cache_marks.marked(target[-1], mark)] if mark and target else target

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        kept = []
        for message in messages:
            blocks = as_parts(message.get("content"))
            plain = [block for block in blocks if block.get("type") not in cache_marks.REASONING]
            if len(plain) == len(blocks):
                kept.append(message)
            elif plain:
                kept.append(message | {"content": plain})
        return kept

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        blocks = [block for message in reply for block in message["content"]]
        while blocks and blocks[-1]["type"] in cache_marks.REASONING:  # a turn may not end with it
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def is_binding_error(self, status: int, body: bytes) -> bool:
        return status == 400 and (
            b"bound to a different conversation" in body or b"Invalid `signature`" in body
        )

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        content = as_parts(prompt)
        if image:
            source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
            content.insert(0, {"type": "image", "source": source})
        request = {
            "model": model,
            "max_tokens": max_tokens,
            "messages": [{"role": "user", "content": content}],
        }
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, "", prompt, max_tokens)
        if "anthropic_version" in like:  # Vertex has the model in the URL
            del request["model"]
            request["anthropic_version"] = like["anthropic_version"]
        # A subscription login is refused without the short blocks that open its system prompt.
        opening = [
            {"type": "text", "text": text} for text in prose_in(like.get("system"))[:2] if len(text) < 200
        ]
        return self.with_overlay(request | {"system": opening}, system)

    def simple_reply(self, model: str, text: str) -> Json:
        return {
            "id": f"msg_{os.urandom(12).hex()}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": as_parts(text),
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        error: Json = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
        return {"type": "error", "error": error | ({"details": {"error_code": code}} if code else {})}

    def splicer(self, envelope: Json) -> AnthropicSplicer:
        return AnthropicSplicer()
