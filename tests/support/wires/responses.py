"""OpenAI Responses."""

import itertools
import json

from support.script import Call, Say, Think
from support.wires.common import (
    CONTENT_SENT,
    Image,
    Refusal,
    digest,
    fragments,
    frame,
    openai_error,
    require,
    result_of,
    words,
)

error = openai_error
CALLS = ("function_call", "custom_tool_call")
DONE = {"status": "completed"}
EMPTY = {
    "status": "in_progress",
    "content": [],
    "summary": [],
    "encrypted_content": None,
    "arguments": "",
    "input": "",
}


def read(request):
    body = request.body
    if body.get("previous_response_id"):
        raise Refusal("Previous response not found.", "previous_response_not_found")
    _offer(request, body.get("tools") or ())
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    system, waiting = [body["instructions"]] if body.get("instructions") else [], {}
    for item, follower in itertools.pairwise([*items, {}]):
        match kind := item.get("type", "message"):
            case "additional_tools":
                _offer(request, item["tools"])
            case "message" if item["role"] in ("system", "developer"):
                parts = _parts(item["content"], "input_text")
                if request.parts(object, "assistant"):
                    request.add("system", parts)
                else:
                    system += [part.text for part in parts]
            case "message":
                text_kind = "output_text" if item["role"] == "assistant" else "input_text"
                request.add(item["role"], _parts(item["content"], text_kind))
            case "reasoning":
                request.add("assistant", [_thought(item, follower)])
            case "function_call" | "custom_tool_call":
                arguments = item["input"] if "input" in item else json.loads(item["arguments"])
                request.add(
                    "assistant", [Call(item["name"], arguments, item["call_id"], item.get("namespace"))]
                )
                waiting[item["call_id"]] = f"{kind}_output"
            case "function_call_output" | "custom_tool_call_output":
                require(
                    waiting.pop(item["call_id"], None) == kind, f"No tool call found for {item['call_id']}."
                )
                request.add("user", [result_of(item["call_id"], _parts(item["output"], "input_text"))])
    require(not waiting, f"No tool output found for {list(waiting)}.")
    ids = [item["id"] for item in items if item.get("id")]
    require(len(ids) == len(set(ids)), "Duplicate item found.")
    request.system = "\n".join(system)


def _offer(request, tools):
    for tool in tools:
        if tool["type"] == "namespace":
            _offer(request, tool["tools"])
        elif tool["type"] in ("function", "custom"):
            request.offer(tool["name"], tool.get("parameters"))


def _parts(content, text_kind):
    if isinstance(content, str):
        return [Say(content)]
    kinds = {part["type"] for part in content}
    require(kinds <= {text_kind, "input_image"}, f"Invalid value in {kinds}: expected {text_kind}")
    return [Say(part["text"]) if "text" in part else Image(part["image_url"]) for part in content]


def _thought(item, follower):
    followed = follower.get("role") == "assistant" or follower.get("type") in (*CALLS, "reasoning")
    require(followed, "Item of type 'reasoning' was provided without its required following item.")
    text, sealed = "".join(part["text"] for part in item["summary"]), item.get("encrypted_content") or ""
    require(
        not sealed.startswith("sealed.") or sealed == _seal(text),
        "The encrypted content could not be verified.",
    )
    return Think(text, sealed)


def _seal(text):
    return f"sealed.{digest(text)}"


def _item(part, suffix):
    match part:
        case Say(text):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            return {"type": "message", "id": f"msg_{suffix}", "role": "assistant", "content": content, **DONE}
        case Think(text):
            summary = [{"type": "summary_text", "text": text}]
            return {
                "type": "reasoning",
                "id": f"rs_{suffix}",
                "summary": summary,
                "encrypted_content": _seal(text),
            }
    call = {"call_id": part.id, "name": part.name, **DONE} | (
        {"namespace": part.namespace} if part.namespace else {}
    )
    if isinstance(part.arguments, str):
        return {"type": "custom_tool_call", "id": f"ctc_{suffix}", "input": part.arguments, **call}
    arguments = json.dumps(part.arguments, ensure_ascii=False)
    return {"type": "function_call", "id": f"fc_{suffix}", "arguments": arguments, **call}


def answer(request, reply, serial):
    response = {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "incomplete" if reply.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "output": [_item(part, f"{serial}_{index}") for index, part in enumerate(reply.parts)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools") or [],
        "instructions": request.body.get("instructions"),
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }
    return response, _stream(response)


def _stream(response):
    numbers = itertools.count()

    def event(name, **fields):
        return frame(
            {"type": f"response.{name}", "sequence_number": next(numbers), **fields}, f"response.{name}"
        )

    opening = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield event("created", response=opening)
    yield event("in_progress", response=opening)
    for index, item in enumerate(response["output"]):
        emptied = {key: value for key, value in EMPTY.items() if key in item}
        yield event("output_item.added", output_index=index, item=item | emptied)
        yield from _inner_events(event, item, {"output_index": index, "item_id": item["id"]})
        yield event("output_item.done", output_index=index, item=item)
    yield event(response["status"], response=response)


def _inner_events(event, item, place):
    if item["type"] in CALLS:
        key, name = (
            ("input", "custom_tool_call_input")
            if "input" in item
            else ("arguments", "function_call_arguments")
        )
        yield from (event(f"{name}.delta", delta=piece, **place) for piece in fragments(item[key]))
        yield CONTENT_SENT
        yield event(f"{name}.done", **{key: item[key]}, **place)
        return
    if item["type"] == "message":
        part, outer, inner = item["content"][0], "content_part", "output_text"
        place |= {"content_index": 0, "logprobs": []}
    else:
        part, outer, inner = item["summary"][0], "reasoning_summary_part", "reasoning_summary_text"
        place |= {"summary_index": 0}
    yield event(f"{outer}.added", part=part | {"text": ""}, **place)
    yield from (event(f"{inner}.delta", delta=word, **place) for word in words(part["text"]))
    yield CONTENT_SENT
    yield event(f"{inner}.done", text=part["text"], **place)
    yield event(f"{outer}.done", part=part, **place)


def count(tokens):
    return {"object": "response.input_tokens", "input_tokens": tokens}
