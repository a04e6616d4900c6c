"""Claude Code loads MCP tools on demand only while it believes that it talks to Anthropic itself."""

import json
import sys

import pytest

from support.agents import Agent

pytestmark = pytest.mark.agents

SERVER = """
import json, sys
tool = {"description": "word " * 200, "inputSchema": {"type": "object"}}
tools = [{"name": f"tool{number}", **tool} for number in range(90)]
about = {"name": "many", "version": "1"}
for call in map(json.loads, sys.stdin):
    version = call.get("params", {}).get("protocolVersion")
    results = {
        "initialize": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about},
        "tools/list": {"tools": tools},
    }
    if "id" in call:
        result = results.get(call["method"])
        body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **body}), flush=True)
"""


@pytest.mark.parametrize(("env", "are_sent"), [({}, False), ({"ENABLE_TOOL_SEARCH": "false"}, True)])
def test_its_tool_list_is_that_of_the_bare_agent(workspace, provider, env, are_sent):
    servers = {"mcpServers": {"many": {"command": sys.executable, "args": ["-c", SERVER]}}}
    agent = Agent("claude", workspace, flags=[f"--mcp-config={json.dumps(servers)}"])
    provider.default = "Hello."
    agent.run("Hello", env=env, bare=True)
    agent.run("Hello", env=env)
    bare, wrapped = provider.requests
    assert {name for name in wrapped.tools if not name.startswith("sidecar_")} == set(bare.tools)
    assert ("sidecar_tool_search" in wrapped.tools) != are_sent
    assert "mcp__many__tool89" in wrapped
    assert ("mcp__many__tool89" in wrapped.tools) == are_sent
