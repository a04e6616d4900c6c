"""A scripted model provider in four dialects, which refuses what the real ones refuse.

with Provider() as provider:
    provider.script([Think(), "Looking.", shell("ls")], "Done.")
    ...  # point a client at provider.url, or at the real host names with provider.proxy_env
    assert provider.requests[1].results[0].text == "a.txt"
"""

import itertools
import json
import os
from collections import deque
from dataclasses import replace

from support.script import Call, Cut, Http, Reply, Say, Stall, Think, read, shell, write
from support.server import CODECS, Server
from support.wires import anthropic, chat, gemini, responses
from support.wires.common import CONTENT_SENT, Image, Refusal, Result, encode

__all__ = [
    "Call",
    "Cut",
    "Http",
    "Image",
    "Provider",
    "Reply",
    "Result",
    "Say",
    "Stall",
    "Think",
    "read",
    "shell",
    "write",
]

WIRES = {"anthropic": anthropic, "chat": chat, "responses": responses, "gemini": gemini}
MODEL_ROUTES = {
    "/messages": "anthropic",
    "/chat/completions": "chat",
    "/responses": "responses",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}
COUNT_ROUTES = {
    "/messages/count_tokens": "anthropic",
    "/responses/input_tokens": "responses",
    ":countTokens": "gemini",
}


class Provider(Server):
    def __init__(self, *steps, binds=False, proxy_login=None):
        super().__init__(proxy_login)
        self.binds = binds  # Anthropic's thinking is bound to everything before it
        self.answers_side_calls = False  # titles and routers take no step of the script
        self.steps = deque(steps)
        self.default = None  # the step for when the script has run out
        self.routes = {}  # the end of any other path, with a function from the request to an `Http`
        self.requests = []  # those that took a step
        self.side_calls = []
        self.counts = []
        self.refused = []  # the reason for each 400 that was not in the script

    def script(self, *steps):
        self.steps.extend(steps)

    def respond(self, request):
        path = request.path.partition("?")[0]
        if "upgrade" in request.headers:
            return Http(426, b"")
        if route := _by_ending(self.routes, path):
            return route(request)
        request.dialect = _by_ending(MODEL_ROUTES | COUNT_ROUTES, path)
        if request.method != "POST" or not request.dialect:
            return Http(404, {"error": "not found"})
        wire = WIRES[request.dialect]
        try:
            self._read(wire, request)
            if _by_ending(COUNT_ROUTES, path):
                self.counts.append(request)
                return Http(200, wire.count(len(request.content) // 4))
            step = self._step_for(request)
        except Refusal as refusal:
            if not refusal.code:
                self.refused.append(str(refusal))
            return Http(400, wire.error(400, str(refusal), refusal.code))
        if isinstance(step, Http):
            return (
                step if step.body is not None else replace(step, body=wire.error(step.status, step.message))
            )
        return self._reply(wire, request, step)

    def _read(self, wire, request):
        try:
            request.body = json.loads(request.content)
            request.model, request.stream = request.body.get("model", ""), bool(request.body.get("stream"))
            request.binds = self.binds
            wire.read(request)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Refusal(f"malformed request: {error!r}") from error

    def _step_for(self, request):
        if self.answers_side_calls and _is_side_call(request):
            self.side_calls.append(request)
            return _side_answer(request)
        self.requests.append(request)
        step = self.steps.popleft() if self.steps else self.default
        if step is None:
            raise Refusal(f"the script has run out, at {request}")
        return _resolve(step, request)

    def _reply(self, wire, request, step):
        reply = step if isinstance(step, Reply) else Reply(step if isinstance(step, list) else [step])
        content, interruptions = [], [[]]  # what interrupts the start, and then each part
        for part in (_resolve(part, request) for part in reply.parts):
            if isinstance(part, Stall | Cut):
                interruptions[-1].append(part)
                continue
            if isinstance(part, Call) and part.id is None and wire is not gemini:
                part = replace(part, id=f"call_{os.urandom(6).hex()}")
            content.append(Say(part) if isinstance(part, str) else part)
            interruptions.append([])
        reply = replace(reply, parts=content, input_tokens=reply.input_tokens or len(request.content) // 4)
        whole, frames = wire.answer(request, reply, os.urandom(6).hex())
        headers = dict(reply.headers)
        if request.stream:
            headers["content-type"] = "text/event-stream"
            pieces = interruptions.pop(0)
            for piece in frames:
                pieces += interruptions.pop(0) if piece is CONTENT_SENT else [piece]
        elif reply.encoding and reply.encoding in request.headers.get("accept-encoding", ""):
            headers["content-encoding"] = reply.encoding
            pieces = [*itertools.chain(*interruptions), CODECS[reply.encoding].compress(encode(whole))]
        else:
            pieces = [*itertools.chain(*interruptions), encode(whole)]
        return headers, _bytewise(pieces) if reply.trickle else pieces


def _by_ending(table, path):
    return next((value for ending, value in table.items() if path.endswith(ending)), None)


def _resolve(step, request):
    return _resolve(step(request), request) if callable(step) else step


def _bytewise(pieces):
    for piece in pieces:
        yield from (bytes([byte]) for byte in piece) if isinstance(piece, bytes) else [piece]


def _is_side_call(request):
    """Only Codex keeps its tools when it asks for a title."""
    return not request.tools or "thread_title" in request.headers.get("x-codex-turn-metadata", "")


def _side_answer(request):
    """A title will do, except where JSON that fits a schema is wanted."""
    schema = request.body.get("generationConfig", {}).get("responseJsonSchema")
    schema = schema or request.body.get("text", {}).get("format", {}).get("schema")
    return json.dumps(_example(schema)) if schema else "A short title"


def _example(schema):
    if "properties" in schema:
        return {name: _example(inner) for name, inner in schema["properties"].items()}
    by_type = {"integer": 1, "number": 1, "boolean": False, "array": []}
    return schema["enum"][0] if "enum" in schema else by_type.get(schema["type"].lower(), "text")
