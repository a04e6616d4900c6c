import json
import re

import pytest

from support.agents import Agent
from support.provider import Call, shell
from support.workspace import SIDECAR

pytestmark = pytest.mark.agents


def last_result(request):
    return request.results[-1].text


def edit_after_reading(name):
    def call(request):
        header = re.search(r"\[cart\.py#\w{4}\]", last_result(request))[0]
        return Call(name, {"input": f"{header}\nPUT 2:\n+    return 2"})

    return call


@pytest.fixture
def cart(workspace):
    path = workspace.project / "cart.py"
    path.write_text("def total():\n    return 1\n")
    return path


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-6", "openai/gpt-5.5", "google/gemini-2.5-pro"])
def test_pi_searches_reads_and_edits_over_the_wire(workspace, provider, cart, model):
    provider.script(
        *[Call("sidecar_search", {"pattern": "total"})] * 10,  # more than the limit on other hidden turns
        Call("sidecar_read", {"path": "cart.py"}),
        edit_after_reading("sidecar_edit"),
        shell("cat cart.py"),
        "Done.",
    )
    done = Agent("pi", workspace, model).run("Make the total 2", env={"SIDECAR_TOOLBOX": "on"})
    assert "Done." in done.stdout
    assert "1:def total():" in last_result(provider.requests[1])
    assert "return 2" in last_result(provider.requests[-1])
    assert cart.read_text() == "def total():\n    return 2\n"


def test_claude_code_uses_the_mcp_server(workspace, provider, cart):
    servers = json.dumps({"mcpServers": {"sidecar": {"command": SIDECAR, "args": ["mcp"]}}})
    flags = [f"--mcp-config={servers}", "--allowedTools=mcp__sidecar"]
    provider.script(
        Call("mcp__sidecar__read", {"path": "cart.py"}), edit_after_reading("mcp__sidecar__edit"), "Done."
    )
    Agent("claude", workspace, flags=flags).run(
        "Make the total 2", bare=True, env={"ENABLE_TOOL_SEARCH": "false"}
    )
    assert cart.read_text() == "def total():\n    return 2\n"


def test_claude_codes_own_rule_on_reading_is_not_weakened(workspace, provider):
    (workspace.project / ".claude").mkdir()
    (workspace.project / ".claude/settings.json").write_text(
        '{"permissions": {"deny": ["Read(./notes.txt)"]}}'
    )
    provider.script("Done.")
    Agent("claude", workspace).run("Say done", env={"SIDECAR_TOOLBOX": "on"})
    offered = set(provider.requests[0].tools)
    assert "sidecar_render_mermaid" in offered
    assert offered.isdisjoint({"sidecar_read", "sidecar_search", "sidecar_edit"})
