"""OpenAI Chat Completions, and the many servers that speak it."""

import itertools
import os
import time
from collections.abc import Collection, Sequence

from sidecar.conversation import Answer, Tool
from sidecar.dialects import openai
from sidecar.dialects.base import Content, Dialect, Image, as_parts, prose_in, results_in
from sidecar.dialects.openai_chat.stream import ChatSplicer, call_of
from sidecar.errors import Refused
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
        elif message.get("role") not in openai.SYSTEM_ROLES:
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
        return request | {
            "tools": kept + [{"type": "function", "function": openai.function(t)} for t in added]
        }

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        if isinstance(request.get("reasoning"), dict):  # OpenRouter's form, which takes a level or a budget
            rest = {key: value for key, value in request["reasoning"].items() if key != "max_tokens"}
            return request | {"reasoning": rest | {"effort": level}}
        allowed = level == "none" or openai.can_reason(request, request.get("reasoning_effort"))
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
        return openai.error(status, message, code)

    def splicer(self, envelope: Json) -> ChatSplicer:
        return ChatSplicer()


def _name(tool: Json) -> str:
    return str((tool.get("function") or tool.get("custom") or {}).get("name", ""))


def _leading_system(request: Json) -> list[Json]:
    return list(
        itertools.takewhile(lambda message: message.get("role") in openai.SYSTEM_ROLES, request["messages"])
    )


def _extended(message: Json, text: str) -> Json:
    content = message.get("content")
    return message | {
        "content": f"{content}\n\n{text}" if isinstance(content, str) else as_parts(content) + as_parts(text)
    }
