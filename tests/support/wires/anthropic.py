"""Anthropic Messages."""

import json
import re

from support.script import Call, Say, Think
from support.wires.common import (
    CONTENT_SENT,
    Image,
    Refusal,
    digest,
    fragments,
    frame,
    require,
    require_pairs,
    result_of,
    words,
)

BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING = ("thinking", "redacted_thinking")
ERRORS = {
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(request):
    body = request.body
    if "thread" in body:
        raise Refusal("threads are not supported", "thread_unsupported_request")
    require("max_tokens" in body or "count_tokens" in request.path, "max_tokens: Field required")
    request.system = "\n".join(_system(body))
    for tool in body.get("tools", ()):
        require("input_schema" in tool or "type" in tool, "tools: input_schema: Field required")
        require(not (tool.get("defer_loading") and tool.get("cache_control")), "a deferred tool has a mark")
        request.offer(tool["name"], tool.get("input_schema"))
    require(body.get("max_tokens") != 0 or not body.get("stream"), "max_tokens cannot be 0 with streaming")
    for name in re.findall(r'"type": "tool_reference", "tool_name": "([^"]*)"', json.dumps(body["messages"])):
        require(name in request.tools, f"Tool reference '{name}' not found in available tools")
    for message in body["messages"]:
        require(message["role"] in ("user", "assistant", "system"), f"unexpected role {message['role']}")
        require(message["content"] or message["role"] == "system", "messages must have non-empty content")
        request.add(message["role"], _parts(message["content"]))
    require(request.messages[0].role == "user", "the first message must use the user role")
    require(request.messages[-1].role != "assistant", "the conversation must end with a user message")
    require_pairs(request.messages)
    _check_cache_marks(body)
    _check_signatures(request)


def _blocks(content):
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


def _system(body):
    """Claude Code's billing line changes with every request, and is no part of the prompt."""
    texts = [block["text"] for block in _blocks(body.get("system"))]
    return texts[1:] if texts and texts[0].startswith("x-anthropic-billing-header") else texts


def _parts(content):
    parts = []
    for block in _blocks(content):
        match block["type"]:
            case "text":
                require(block["text"].strip(), "text content blocks must contain non-whitespace text")
                parts.append(Say(block["text"]))
            case "thinking":
                parts.append(Think(block["thinking"], block["signature"]))
            case "redacted_thinking":
                parts.append(Think("", block["data"], redacted=True))
            case "tool_use":
                require(isinstance(block["input"], dict), "tool_use.input: Input should be a dictionary")
                parts.append(Call(block["name"], block["input"], block["id"]))
            case "tool_result":
                inner = _parts(block.get("content"))
                parts.append(result_of(block["tool_use_id"], inner, bool(block.get("is_error"))))
            case "image":
                parts.append(Image(block["source"].get("data")))
    return parts


def _check_cache_marks(body):
    blocks = [*body.get("tools", ()), *_blocks(body.get("system"))]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            blocks += [*(_blocks(block.get("content")) if block["type"] == "tool_result" else ()), block]
    marked = [block for block in [*blocks, body] if block.get("cache_control")]
    require(
        len(marked) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(marked)}."
    )
    require(not any(block.get("type") in THINKING for block in marked), "thinking cannot have cache_control")
    lifetimes = [block["cache_control"].get("ttl", "5m") for block in marked]
    require(
        lifetimes == sorted(lifetimes), "a ttl='1h' cache_control block must not come after a ttl='5m' one"
    )


def _meaning(block):
    """What a signature covers of a block: its content, not its spelling."""
    match block.get("type"):
        case "text":
            return block["text"].strip()
        case "tool_use":
            return [block["id"], block["name"], block["input"]]
        case "tool_result":
            inner = [_meaning(part) for part in _blocks(block.get("content"))]
            return [block["tool_use_id"], inner, bool(block.get("is_error"))]
    return {key: value for key, value in block.items() if key != "cache_control"}


def _prefixes(body):
    """The digest of everything before each message, and lastly of the whole request."""
    tools = sorted(digest(_meaning(tool)) for tool in body.get("tools", ()) if not tool.get("defer_loading"))
    prefix = digest([[text.strip() for text in _system(body)], tools])
    yield prefix
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            if block["type"] not in THINKING:
                prefix = digest([prefix, message["role"], _meaning(block)])
        yield prefix


def _sign(text, prefix, previous):
    return f"sig.{digest(text)}.{prefix}.{digest(previous)}"


def _check_signatures(request):
    body = request.body
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    has_beta = BINDING_BETA in request.headers.get("anthropic-beta", "")
    require(has_beta or not binding, "thinking.block_binding: Extra inputs are not permitted")
    binds = request.binds and binding.get("prefix_mismatch_behavior") != "drop_block"
    previous = None
    for number, (message, prefix) in enumerate(zip(body["messages"], _prefixes(body), strict=False)):
        for index, block in enumerate(_blocks(message["content"])):
            if block["type"] not in THINKING:
                continue
            invalid = f"messages.{number}.content.{index}: Invalid `signature` in `thinking` block."
            signature = block.get("signature", block.get("data"))
            found, right = signature.split("."), _sign(block.get("thinking", ""), prefix, previous).split(".")
            # A test may bring a history of its own, with made-up signatures.
            require(signature and (found[:2] == right[:2] or len(found) != 4), invalid)
            covered = 4 if previous else 3  # thinking may be dropped from the front
            bound = f"{invalid} The block is bound to a different conversation. Remove the block."
            require(not binds or found[:covered] == right[:covered], bound)
            previous = signature


def answer(request, reply, serial):
    *_, prefix = _prefixes(request.body)
    previous = request.thoughts[-1].signature if request.thoughts else None
    blocks = []
    for part in reply.parts:
        match part:
            case Say(text):
                blocks.append({"type": "text", "text": text})
            case Think(redacted=True):
                previous = _sign("", prefix, previous)
                blocks.append({"type": "redacted_thinking", "data": previous})
            case Think(text):
                previous = _sign(text, prefix, previous)
                blocks.append({"type": "thinking", "thinking": text, "signature": previous})
            case Call(name, arguments, call_id):
                blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
    calls = any(isinstance(part, Call) for part in reply.parts)
    message = {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": blocks,
        "stop_reason": "max_tokens" if reply.truncated else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": reply.output_tokens,
        },
    }
    return message, _stream(message)


def _event(name, **fields):
    return frame({"type": name, **fields}, name)


def _stream(message):
    usage = message["usage"]
    opening = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield _event("message_start", message=opening)
    yield _event("ping")
    for index, block in enumerate(message["content"]):
        emptied, deltas = {}, []
        match block["type"]:
            case "text":
                emptied = {"text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in words(block["text"])]
            case "thinking":
                emptied = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            case "tool_use":
                emptied = {"input": {}}
                pieces = fragments(json.dumps(block["input"], ensure_ascii=False))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield _event("content_block_start", index=index, content_block=block | emptied)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield CONTENT_SENT
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
    yield _event("message_stop")


def count(tokens):
    return {"input_tokens": tokens}


def error(status, message, code=None):
    kind = ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}
