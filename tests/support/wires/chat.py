"""OpenAI Chat Completions, with the `reasoning_content` of compatible servers."""

import json

from support.script import Call, Say, Think
from support.wires.common import (
    CONTENT_SENT,
    Image,
    fragments,
    frame,
    openai_error,
    require,
    require_pairs,
    result_of,
    words,
)

error = openai_error


def read(request):
    for tool in request.body.get("tools") or ():
        request.offer(tool["function"]["name"], tool["function"].get("parameters"))
    require(request.stream or not request.body.get("stream_options"), "stream_options needs stream")
    system, previous = [], None
    for message in request.body["messages"]:
        role, parts = message["role"], _parts(message.get("content"))
        if role in ("system", "developer"):
            system += [part.text for part in parts]
        elif role == "tool":
            require(previous in ("assistant", "tool"), "a tool message must follow one with tool_calls")
            request.add("user", [result_of(message["tool_call_id"], parts)])
        elif role == "assistant":
            calls = message.get("tool_calls")
            require(calls != [], "tool_calls: empty array")
            require(calls or message.get("content") is not None, "content or tool_calls must be set")
            require(previous != "assistant" or not _awaits_results(request), "tool_calls have no results")
            thoughts = [Think(message["reasoning_content"])] if message.get("reasoning_content") else []
            request.add(role, thoughts + parts + [_call(call) for call in calls or ()])
        else:
            require(role == "user", f"unexpected role {role}")
            request.add(role, parts)
        previous = role
    request.system = "\n".join(system)
    require_pairs(request.messages)


def _awaits_results(request):
    return isinstance(request.messages[-1].parts[-1], Call)


def _call(call):
    return Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])


def _parts(content):
    if isinstance(content, str):
        return [Say(content)] if content else []
    return [
        Say(part["text"]) if part["type"] == "text" else Image(part["image_url"]["url"])
        for part in content or ()
    ]


def answer(request, reply, serial):
    message, deltas = {"role": "assistant", "content": None}, []
    for part in reply.parts:
        if isinstance(part, Call):
            arguments = json.dumps(part.arguments, ensure_ascii=False)
            call = {
                "id": part.id,
                "type": "function",
                "function": {"name": part.name, "arguments": arguments},
            }
            index = len(message.setdefault("tool_calls", []))
            message["tool_calls"].append(call)
            pieces = [call | {"function": {"name": part.name, "arguments": ""}}]
            pieces += [{"function": {"arguments": piece}} for piece in fragments(arguments)]
            deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
        else:
            key = "reasoning_content" if isinstance(part, Think) else "content"
            message[key] = (message.get(key) or "") + part.text
            deltas += [{key: word} for word in words(part.text)]
        deltas.append(CONTENT_SENT)
    finish = "length" if reply.truncated else "tool_calls" if "tool_calls" in message else "stop"
    head = {"id": f"chatcmpl-{serial}", "created": 1, "model": request.model}
    usage = {
        "prompt_tokens": reply.input_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    wants_usage = (request.body.get("stream_options") or {}).get("include_usage")
    return whole, _stream(head | {"object": "chat.completion.chunk"}, deltas, finish, wants_usage and usage)


def _stream(head, deltas, finish, usage):
    def chunk(delta, finish_reason=None):
        return frame(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk({"role": "assistant", "content": ""})
    for delta in deltas:
        yield delta if delta is CONTENT_SENT else chunk(delta)
    yield chunk({}, finish)
    if usage:
        yield frame(head | {"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"
