"""The relay in this process, and an agent that speaks Anthropic Messages by hand."""

import itertools
import json

import httpx
import trio

from sidecar.connection import Connection
from sidecar.ledger.store import Ledger
from sidecar.relay.server import Relay
from support.requests import make_run

TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [
    {
        "name": name,
        "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}},
    }
    for name, keys in {"bash": ["command"], "write": ["path", "content"]}.items()
]


class Stage:
    mixed_hosts = ()

    def __init__(self, nursery, provider, folder):
        self.nursery, self.provider, self.folder = nursery, provider, folder
        self.ledger_path = folder / "state" / "ledger.db"
        self.http = httpx.AsyncClient(trust_env=False, timeout=60, verify=False)
        (folder / "project").mkdir()

    async def start(self, **settings):
        """Again, it is a restart: only the ledger's file is kept."""
        env = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "SIDECAR_SCRATCH": "off"}
        env |= {f"SIDECAR_{key.upper()}": value for key, value in settings.items()}
        self.run = make_run(
            env, nursery=self.nursery, ledger=Ledger(self.ledger_path), folder=str(self.folder / "project")
        )
        self.run.registration.mixed_hosts = self.mixed_hosts
        relay = Relay(self.run)

        async def serve(stream):
            connection = Connection(stream)
            while request := await connection.next_request():
                await relay.handle(connection, request, self.provider.url + request.target.decode())

        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await self.nursery.start(trio.serve_listeners, serve, listeners)
        self.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"

    async def post(self, body, path="/v1/messages", headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"} | (headers or {})
        return await self.http.post(self.url + path, content=content, headers=headers)

    async def until(self, is_done):
        """For what the relay does after the agent has its reply."""
        with trio.fail_after(60):
            while not is_done():
                await trio.sleep(0.01)

    def chat(self, **fields):
        return Chat(self, fields)


class Chat:
    def __init__(self, stage, fields):
        self.stage, self.messages, self.headers = stage, [], None
        self.fields = {"model": "claude-sonnet-4-6", "max_tokens": 1000, "stream": True, "tools": TOOLS}
        self.fields |= {"system": "You are a coding agent."} | fields

    def body(self):
        """With a cache mark that moves to the end, as agents have."""
        *earlier, last = self.messages
        marked = last | {"content": [*last["content"][:-1], last["content"][-1] | MARK]}
        return self.fields | {"messages": [*earlier, marked]}

    async def say(self, text):
        self.messages.append({"role": "user", "content": [{"type": "text", "text": text}]})
        return await self.ask()

    async def answer(self, *outputs):
        pairs = zip(self.calls, outputs, strict=True)
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": text} for call, text in pairs
        ]
        self.messages.append({"role": "user", "content": results})
        return await self.ask()

    async def ask(self):
        """The reply's text. A reply that did not end well stays out of the history."""
        self.response = await self.stage.post(self.body(), headers=self.headers)
        self.events = events_of(self.response.text)
        blocks = assemble(self.events)
        self.calls = [block for block in blocks if block["type"] == "tool_use"]
        if self.events and self.events[-1]["type"] == "message_stop":
            self.messages.append({"role": "assistant", "content": blocks})
        return "".join(block.get("text", "") for block in blocks)

    def fork(self):
        other = Chat(self.stage, self.fields)
        other.messages, other.calls = json.loads(json.dumps(self.messages)), self.calls
        return other


def events_of(stream):
    return [json.loads(line[5:]) for line in stream.split("\n") if line.startswith("data:")]


def assemble(events):
    blocks, arguments = [], ""
    for event in events:
        if event["type"] == "content_block_start":
            assert event["index"] == len(blocks)
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for key, piece in event["delta"].items():
                if key == "partial_json":
                    arguments += piece
                elif key != "type":
                    blocks[event["index"]][key] = blocks[event["index"]].get(key, "") + piece
        elif event["type"] == "content_block_stop" and arguments:
            blocks[event["index"]]["input"], arguments = json.loads(arguments), ""
    return blocks


def without_marks(value):
    if isinstance(value, dict):
        return {key: without_marks(item) for key, item in value.items() if key != "cache_control"}
    return [without_marks(item) for item in value] if isinstance(value, list) else value


def assert_only_appended(requests):
    """Each request begins with the system prompt, the tools and the messages of the one before."""
    bodies = [without_marks(request.body) for request in requests]
    for before, after in itertools.pairwise(bodies):
        assert (after["system"], after["tools"]) == (before["system"], before["tools"])
        assert after["messages"][: len(before["messages"])] == before["messages"]
