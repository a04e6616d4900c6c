"""The least agent that is one: each line typed is a prompt, and it runs the model's commands."""

import json
import signal
import subprocess
import sys
import urllib.request

BASH = {
    "name": "bash",
    "description": "Run a command",
    "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}},
}


def ask(messages):
    body = {"model": "claude-sonnet-4-6", "max_tokens": 999, "tools": [BASH], "messages": messages}
    headers = {"content-type": "application/json", "x-api-key": "dummy", "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(
        "https://api.anthropic.com/v1/messages", json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["content"]


def work(messages):
    while True:
        content = ask(messages)
        messages.append({"role": "assistant", "content": content})
        results = []
        for block in content:
            if block["type"] == "text":
                print("model:", block["text"], flush=True)
            else:
                output = subprocess.getoutput(block["input"]["command"])
                results.append({"type": "tool_result", "tool_use_id": block["id"], "content": output or "ok"})
        if not results:
            return
        messages.append({"role": "user", "content": results})


signal.signal(signal.SIGWINCH, lambda *_: sys.stdout.buffer.raw.write(b"repainted\n"))
print("\x1b]0;toy\x07toy agent", flush=True)
history = []
while True:
    try:
        line = input()
        if line.startswith("!"):
            print(subprocess.getoutput(line[1:]), flush=True)
        else:
            history.append({"role": "user", "content": line})
            work(history)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    except EOFError:
        break
