"""A turn in each dialect, and what a large request does to other streams; or `--memory` over time."""

import contextlib
import itertools
import json
import random
import ssl
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx
import psutil

from support.provider import Call, Http, Provider, Say, Stall
from support.workspace import Workspace

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
ARGUMENTS = {"command": "make step"}
WORDS = [f"{stem}_{number}" for stem in ("parse", "build", "link", "unit", "cache") for number in range(200)]
STREAMS = 50
REQUESTS = 10_000


def anthropic(steps, prompt):
    messages = [{"role": "user", "content": prompt}]
    for id, output in steps:
        call = {"type": "tool_use", "id": id, "name": "bash", "input": ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": id, "content": output}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    tools = [{"name": "bash", "input_schema": SCHEMA}]
    body = {"model": "claude-sonnet-4-6", "max_tokens": 99, "stream": True, "tools": tools}
    return "https://api.anthropic.com/v1/messages", body | {"messages": messages}


def chat(steps, prompt):
    messages = [{"role": "user", "content": prompt}]
    for id, output in steps:
        call = {
            "id": id,
            "type": "function",
            "function": {"name": "bash", "arguments": json.dumps(ARGUMENTS)},
        }
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": output},
        ]
    tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    body = {"model": "gpt-5.5", "stream": True, "tools": tools, "messages": messages}
    return "https://api.openai.com/v1/chat/completions", body


def responses(steps, prompt):
    items = [{"role": "user", "content": prompt}]
    for id, output in steps:
        call = {"type": "function_call", "call_id": id, "name": "bash", "arguments": json.dumps(ARGUMENTS)}
        items += [call, {"type": "function_call_output", "call_id": id, "output": output}]
    tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]
    body = {"model": "gpt-5.5", "stream": True, "store": False, "tools": tools, "input": items}
    return "https://api.openai.com/v1/responses", body


def gemini(steps, prompt):
    contents = [{"role": "user", "parts": [{"text": prompt}]}]
    for id, output in steps:
        call = {"functionCall": {"id": id, "name": "bash", "args": ARGUMENTS}}
        result = {"functionResponse": {"id": id, "name": "bash", "response": {"output": output}}}
        contents += [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]
    tools = [{"functionDeclarations": [{"name": "bash", "parametersJsonSchema": SCHEMA}]}]
    url = (
        "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse"
    )
    return url, {"tools": tools, "contents": contents}


class Conversation:
    def __init__(self, env, dialect, size=0, prompt="Fix the build."):
        trust = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
        headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
        self.http = httpx.Client(proxy=env["HTTPS_PROXY"], verify=trust, headers=headers, timeout=120)
        self.dialect, self.prompt, self.steps, self.random = dialect, prompt, [], random.Random(size)
        for _ in range(size // 2500):
            self.grow()

    def grow(self):
        lines = (" ".join(self.random.choices(WORDS, k=6)) for _ in range(40))
        self.steps.append((f"call_{len(self.steps)}", "\n".join(lines)))

    def stream(self):
        url, body = self.dialect(self.steps, self.prompt)
        return self.http.stream("POST", url, content=json.dumps(body))

    def turn_ms(self, provider):
        """Less the provider's own work, which shrinks with the request."""
        provider.default = Call("bash", ARGUMENTS, f"call_{len(self.steps)}")
        request, start = self.stream(), time.perf_counter()
        with request as response:
            response.raise_for_status().read()
        taken = time.perf_counter() - start - provider.seconds
        provider.requests.clear(), provider.seen.clear()
        self.grow()
        return 1000 * taken


class TimedProvider(Provider):
    def respond(self, request):
        start = time.perf_counter()
        try:
            return super().respond(request)
        finally:
            self.seconds = time.perf_counter() - start


def added_ms(provider, bare, wrapped, dialect, size):
    def median(env):
        conversation = Conversation(env, dialect, size)
        return statistics.median(conversation.turn_ms(provider) for _ in range(15))

    return median(wrapped) - median(bare)


def longest_stall_ms(provider, env):
    """Each stream gets a word every 100 ms. The stall is by how much the longest gap exceeds that."""
    delays, large = [], Conversation(env, anthropic, 4_000_000, "A large one.")
    request = large.stream()

    def listen(conversation):
        with conversation.stream() as response:
            arrivals = [time.perf_counter() for line in response.iter_lines() if "word" in line]
        delays.append(arrivals)

    provider.default = lambda request: [part for _ in range(60) for part in (Say("word"), Stall(0.1))]
    listeners = [Conversation(env, anthropic, prompt=f"Stream {number}.") for number in range(STREAMS)]
    threads = [threading.Thread(target=listen, args=[listener]) for listener in listeners]
    for thread in threads:
        thread.start()
    time.sleep(1.5)
    provider.default = "Done."
    start = time.perf_counter()
    provider.routes["/v1/messages"] = lambda request: Http(
        200, b"{}"
    )  # reading 4 MB would stall this process
    with request as response:
        response.read()
    end = time.perf_counter()
    provider.routes.clear()
    for thread in threads:
        thread.join()
    gaps = [
        later - earlier
        for times in delays
        for earlier, later in itertools.pairwise(times)
        if start < later < end + 0.2
    ]
    return 1000 * (max(gaps) - 0.1)


def memory_mb():
    return (
        sum(
            process.memory_info().rss
            for process in psutil.Process().children(recursive=True)
            if "sidecar" in " ".join(process.cmdline())
        )
        / 1e6
    )


def memory_over_time(provider, env):
    for number in range(REQUESTS // 20):
        conversation = Conversation(env, anthropic, prompt=f"Task {number}.")
        with contextlib.closing(conversation.http):
            for _ in range(20):
                conversation.turn_ms(provider)
        if (number + 1) * 20 in (1000, REQUESTS // 2, REQUESTS):
            print(f"memory after {(number + 1) * 20:,} requests: {memory_mb():.0f} MB")


def main():
    with tempfile.TemporaryDirectory() as folder, TimedProvider() as provider:
        workspace = Workspace(Path(folder), provider)
        with workspace.running() as env:
            if "--memory" in sys.argv:
                memory_over_time(provider, env)
                return
            for dialect in (anthropic, chat, responses, gemini):
                small, large = (
                    added_ms(provider, workspace.env, env, dialect, size) for size in (20_000, 10**6)
                )
                print(f"{dialect.__name__}: a turn adds {small:.1f} ms at 20 KB, {large:.1f} ms at 1 MB")
            for name, route in (("bare", workspace.env), ("with sidecar", env)):
                stall = longest_stall_ms(provider, route)
                print(f"{STREAMS} streams and a new 4 MB request, {name}: longest stall {stall:.0f} ms")


if __name__ == "__main__":
    main()
