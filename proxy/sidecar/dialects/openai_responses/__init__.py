"""OpenAI Responses."""

import itertools
import os
import time
from collections.abc import Collection, Iterator, Sequence

from sidecar.conversation import Answer, Tool
from sidecar.dialects import openai
from sidecar.dialects.base import Content, Dialect, Image, as_parts, prose_in, without
from sidecar.dialects.openai_responses import items
from sidecar.dialects.openai_responses.stream import ResponsesSplicer
from sidecar.errors import Refused
from sidecar.jsonio import Json

_TOOL_ITEM = "additional_tools"
_TOOL_BRINGING_ITEMS = (_TOOL_ITEM, "configuration_update", "tool_search_output")
_DEFAULT_NAMESPACE = "functions"
_LED_TO = ("message", *items.CALL_TYPES)


class OpenAIResponses(Dialect):
    name = "openai_responses"
    history_key = "input"

    def check(self, request: Json, *, guarded: bool) -> None:
        if not guarded:
            return
        if request.get("previous_response_id"):
            # On this code, agents send their whole history.
            raise Refused(
                "Previous response not found: send the whole history", code="previous_response_not_found"
            )
        for key in ("conversation", "background"):
            if request.get(key):
                raise Refused(f"an agent's request with `{key}` cannot be guarded: leave it out")

    def has_history(self, request: Json) -> bool:
        return True

    def messages(self, request: Json) -> list[Json]:
        history = request.get("input") or []
        return [{"role": "user", "content": history}] if isinstance(history, str) else history

    def is_model(self, message: Json) -> bool:
        return items.is_from_model(message)

    def read(self, message: Json, content: Content) -> None:
        kind = message.get("type") or "message"
        if kind in ("message", "agent_message") and message.get("role") not in openai.SYSTEM_ROLES:
            content.prose += prose_in(message.get("content"))
        elif kind in items.CALL_TYPES:
            content.calls.append(items.call_of(message))
        elif kind.removesuffix("_output") in items.CALL_TYPES:
            content.results += items.results_of(message)
        elif kind == "reasoning":
            content.signatures.append(message.get("encrypted_content") or "")
        elif kind == "item_reference":
            content.references.append(message["id"])

    def stored_ids(self, request: Json, reply: list[Json]) -> list[str]:
        return [] if request.get("store") is False else [item["id"] for item in reply if item.get("id")]

    def _leading(self, request: Json) -> list[Json]:
        def is_set_up(item: Json) -> bool:
            return item.get("role") in openai.SYSTEM_ROLES or item.get("type") == _TOOL_ITEM

        return list(itertools.takewhile(is_set_up, self.messages(request)))

    def system_text(self, request: Json) -> str:
        sources = [request.get("instructions"), *(item.get("content") for item in self._leading(request))]
        return "\n".join(text for source in sources for text in prose_in(source))

    def tool_names(self, request: Json) -> list[str]:
        later = (item for item in self.messages(request) if item.get("type") in _TOOL_BRINGING_ITEMS)
        return [name for holder in (request, *later) for name in _names(holder)]

    def wants_json(self, request: Json) -> bool:
        return ((request.get("text") or {}).get("format") or {}).get("type") not in (None, "text")

    def with_overlay(self, request: Json, text: str) -> Json:
        leading = self._leading(request)
        if not leading:
            return request | {"instructions": "\n\n".join(filter(None, [request.get("instructions"), text]))}
        overlay = {"type": "message", "role": "developer", "content": as_parts(text, "input_text")}
        return request | {"input": [*leading, overlay, *self.messages(request)[len(leading) :]]}

    def with_tools(self, request: Json, added: Sequence[Tool], withdrawn: Collection[str]) -> Json:
        new = [{"type": "function", **openai.function(tool), "strict": False} for tool in added]
        history = self.messages(request)
        at = next(
            (at for at, item in enumerate(self._leading(request)) if item.get("type") == _TOOL_ITEM), None
        )
        if request.get("tools") or at is None:
            return _with_tools(request, new, withdrawn)
        return request | {
            "input": [*history[:at], _with_tools(history[at], new, withdrawn), *history[at + 1 :]]
        }

    def with_effort(self, request: Json, level: str, budget: int | None) -> Json:
        reasoning = request.get("reasoning") or {}
        allowed = level == "none" or openai.can_reason(request, reasoning.get("effort"))
        return request | {"reasoning": reasoning | {"effort": level}} if allowed else request

    def with_text(self, user_side: list[Json], text: str) -> list[Json]:
        at = len(user_side) - (bool(user_side) and user_side[-1].get("type") == "compaction_trigger")
        message = {"type": "message", "role": "user", "content": as_parts(text, "input_text")}
        return [*user_side[:at], message, *user_side[at:]]

    def with_answers(
        self, reply: list[Json], answers: Sequence[Answer | None], user_side: list[Json]
    ) -> list[Json]:
        calls = [item for item in reply if item.get("type") in items.CALL_TYPES]
        ours = [items.result_for(call, answer) for call, answer in zip(calls, answers, strict=True) if answer]
        order = {call.get("call_id"): at for at, call in enumerate(calls)}
        return sorted(user_side + ours, key=lambda item: order.get(item.get("call_id", ""), len(order)))

    def set_up(self, opening: list[Json]) -> list[Json]:
        return self._leading({"input": opening})

    def without_reasoning(self, messages: list[Json]) -> list[Json]:
        # By an item's id, the provider would look for the reasoning that led to it.
        kept = [item for item in messages if item.get("type") != "reasoning"]
        return [without(item, "id") if item.get("type") in _LED_TO else item for item in kept]

    def replayable(self, request: Json, reply: list[Json]) -> list[Json]:
        reply = [{key: value for key, value in item.items() if value is not None} for item in reply]
        while reply and reply[-1].get("type") == "reasoning":  # it is refused without the item it led to
            reply.pop()
        is_lost = any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in reply)
        return self.without_reasoning(reply) if is_lost and request.get("store") is False else reply

    def simple_request(
        self, model: str, system: str, prompt: str, max_tokens: int, image: Image | None = None
    ) -> Json:
        content = as_parts(prompt, "input_text")
        if image:
            content.append(
                {"type": "input_image", "image_url": f"data:{image.media_type};base64,{image.base64}"}
            )
        message = {"type": "message", "role": "user", "content": content}
        request = {"model": model, "input": [message], "max_output_tokens": max_tokens, "store": False}
        return self.with_overlay(request, system) if system else request

    def side_request(self, like: Json, model: str, system: str, prompt: str, max_tokens: int) -> Json:
        request = self.simple_request(model, system, prompt, max_tokens)
        if "max_output_tokens" not in like:  # the ChatGPT back end refuses it
            del request["max_output_tokens"]
        return request

    def simple_reply(self, model: str, text: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{os.urandom(24).hex()}", "role": "assistant"}
        return {
            "id": f"resp_{os.urandom(24).hex()}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "completed",
            "output": [message | {"status": "completed", "content": content}],
        }

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return openai.error(status, message, code)

    def splicer(self, envelope: Json) -> ResponsesSplicer:
        return ResponsesSplicer()


def _names(holder: Json) -> Iterator[str]:
    for tool in holder.get("tools") or ():
        if tool.get("type") == "namespace":
            yield from _names(tool)
        else:
            yield tool.get("name") or tool.get("type", "")


def _with_tools(holder: Json, new: list[Json], withdrawn: Collection[str]) -> Json:
    tools = [tool for tool in holder.get("tools") or () if tool.get("name") not in withdrawn]
    for at, tool in enumerate(tools):
        if tool.get("type") == "namespace" and tool.get("name") == _DEFAULT_NAMESPACE:
            return holder | {"tools": [*tools[:at], _with_tools(tool, new, withdrawn), *tools[at + 1 :]]}
    return holder | {"tools": tools + new}
