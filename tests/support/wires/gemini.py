"""Gemini, bare or in the Code Assist wrapper."""

import json
import re

from support.script import Call, Say, Think
from support.wires.common import CONTENT_SENT, Image, Result, digest, frame, require, words

STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
OPENAPI_ONLY = ("additionalProperties", "$schema", "const")  # `parameters` refuses these


def read(request):
    body = request.body.get("request") or request.body.get("generateContentRequest") or request.body
    if named := re.search(r"models/([^:/]+):", request.path):
        request.model = named[1]
    request.stream = ":streamGenerateContent" in request.path
    request.system = "\n".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ()))
    for tool in body.get("tools", ()):
        for declared in tool.get("functionDeclarations", ()):
            subset = json.dumps(declared.get("parameters"))
            require(not any(f'"{key}":' in subset for key in OPENAPI_ONLY), "Unknown name in parameters")
            schemas = ("parameters", "parametersJsonSchema", "parameters_json_schema")
            request.offer(declared["name"], next((declared[key] for key in schemas if key in declared), None))
    waiting, unsigned = [], False
    for content in body["contents"]:
        role = {"user": "user", "model": "assistant"}[content.get("role", "user")]
        require(content["parts"], "contents.parts must not be empty")
        parts = [_part(part) for part in content["parts"]]
        answered = [
            part["functionResponse"]["name"] for part in content["parts"] if "functionResponse" in part
        ]
        require(sorted(answered) == sorted(waiting), f"function calls {waiting} got responses {answered}")
        calls = [part for part in content["parts"] if "functionCall" in part]
        waiting = [part["functionCall"]["name"] for part in calls]
        if calls:
            unsigned |= not _is_signed(calls[0])
        elif role == "user" and not answered:
            unsigned = False  # only the current turn is checked
        request.add(role, parts)
    require(not waiting, f"function calls {waiting} have no responses")
    require(not unsigned or "gemini-2" in request.model, "Function call is missing a thought_signature.")


def _sign(serial):
    return f"sign{digest(serial) * 3}"  # well-formed base64, as SDKs decode it


def _is_signed(part):
    return part.get("thoughtSignature", "").startswith(("sign", "skip_thought_signature_validator"))


def _part(part):
    if call := part.get("functionCall"):
        return Call(call["name"], call.get("args", {}), call.get("id"))
    if result := part.get("functionResponse"):
        response = result["response"]
        text = next((response[key] for key in ("output", "error", "content") if key in response), response)
        images = [_part(inner) for inner in result.get("parts", ())]
        return Result(
            result.get("id"), text if isinstance(text, str) else json.dumps(text), "error" in response, images
        )
    if "inlineData" in part:
        return Image(part["inlineData"]["data"])
    return Think(part["text"], part.get("thoughtSignature")) if part.get("thought") else Say(part["text"])


def answer(request, reply, serial):
    whole, streamed = [], []
    for part in reply.parts:
        if isinstance(part, Call):
            call = {"name": part.name, "args": part.arguments} | ({"id": part.id} if part.id else {})
            is_first = not any("functionCall" in earlier for earlier in whole)
            whole.append({"functionCall": call} | ({"thoughtSignature": _sign(serial)} if is_first else {}))
            streamed.append(whole[-1])
        else:
            mark = {"thought": True} if isinstance(part, Think) else {}
            whole.append({"text": part.text, **mark})
            streamed += [{"text": word, **mark} for word in words(part.text)]
        streamed.append(CONTENT_SENT)

    def chunk(parts, is_last=False):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        usage = {"promptTokenCount": reply.input_tokens, "cachedContentTokenCount": reply.cached_tokens}
        if is_last:
            candidate["finishReason"] = "MAX_TOKENS" if reply.truncated else "STOP"
            total = reply.input_tokens + reply.output_tokens
            usage |= {"candidatesTokenCount": reply.output_tokens, "totalTokenCount": total}
        found = {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": request.model,
            "responseId": serial,
        }
        return {"response": found, "traceId": serial} if "request" in request.body else found

    frames = [part if part is CONTENT_SENT else frame(chunk([part])) for part in streamed]
    return chunk(whole, is_last=True), [*frames, frame(chunk([{"text": ""}], is_last=True))]


def count(tokens):
    return {"totalTokens": tokens}


def error(status, message, code=None):
    return {"error": {"code": status, "message": message, "status": STATUSES.get(status, "UNKNOWN")}}
