"""A coding agent in one loop. It knows nothing of the sidecar, and prints each call that it ran as JSON."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx

from sidecar.jsonio import Json

SYSTEM = "You are a coding agent. Use the tools to do the task."
TOOLS = [
    {
        "name": name,
        "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}},
    }
    for name, keys in {"bash": ["command"], "write": ["path", "content"]}.items()
]


def perform(call: Json) -> tuple[str, bool]:
    """The output, and whether the call failed."""
    arguments = call["input"]
    if call["name"] == "write":
        Path(arguments["path"]).write_text(arguments["content"])
        return "Written.", False
    done = subprocess.run(
        arguments["command"], shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.stdout, done.returncode != 0


def work(task: str, model: httpx.Client) -> None:
    messages: list[Json] = [{"role": "user", "content": task}]
    request = {"model": "claude-sonnet-4-6", "max_tokens": 1024, "system": SYSTEM, "tools": TOOLS}
    while True:
        response = model.post("/v1/messages", json=request | {"messages": messages})
        if response.is_error:
            sys.exit(response.text)
        content, results = response.json()["content"], []
        for call in (block for block in content if block["type"] == "tool_use"):
            output, failed = perform(call)
            print(json.dumps(call | {"output": output}))
            results.append(
                {"type": "tool_result", "tool_use_id": call["id"], "content": output, "is_error": failed}
            )
        if not results:
            return
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


if __name__ == "__main__":
    with httpx.Client(base_url=os.environ["ANTHROPIC_BASE_URL"], timeout=60, trust_env=False) as client:
        client.headers["user-agent"] = "sidecar-demo"
        work(sys.argv[1], client)
