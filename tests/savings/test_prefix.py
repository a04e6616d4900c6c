"""Tools that load on demand, and a system prompt that stays."""

import json
import sys

import pytest

from sidecar.dialects import routes
from support.agents import Agent
from support.provider import Call, Think, shell
from support.relay import MARK, TOOLS, assert_only_appended, without_marks

SCHEMA = {"type": "object", "properties": {"topic": {"type": "string"}}}
SERVED = [
    {
        "name": f"mcp__notes__tool{n}",
        "description": f"Find note {n}. " + "word " * 200,
        "input_schema": SCHEMA,
    }
    for n in range(20)
]
SEARCH = {"name": "ToolSearch", "input_schema": SCHEMA}
WORKFLOW = {"name": "Workflow", "description": "Run many agents. " + "word " * 900, "input_schema": SCHEMA}


def load(*names):
    return Call("sidecar_tool_search", {"names": list(names)})


def through_the_dispatcher(name, **arguments):
    return Call("sidecar_call", {"name": name, "arguments": json.dumps(arguments)})


def deferred(request):
    return [tool["name"] for tool in request.body["tools"] if tool.get("defer_loading")]


@pytest.fixture
def claude(stage):
    stage.run.registration.agent = "claude"
    return stage.chat(tools=[*TOOLS, SEARCH, WORKFLOW | MARK])


async def test_where_the_provider_cannot_load_tools_they_are_called_through_ours(stage, provider):
    chat = stage.chat(tools=TOOLS + SERVED)
    provider.script(
        load("mcp__notes__tool7"), through_the_dispatcher("mcp__notes__tool7", topic="tea"), "Done."
    )
    await chat.say("Find my note.")
    first, second = provider.requests
    assert list(first.tools) == ["bash", "write", "sidecar_recall", "sidecar_tool_search", "sidecar_call"]
    assert ("mcp__notes__tool7: Find note 7" in first, "word word" in first) == (True, False)
    assert SERVED[7]["description"] in second.news
    assert [(call["name"], call["input"]) for call in chat.calls] == [("mcp__notes__tool7", {"topic": "tea"})]
    await chat.answer("Green.")
    assert (provider.requests[-1].calls[-1].name, provider.requests[-1].news) == ("sidecar_call", "Green.")
    assert_only_appended(provider.requests)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (through_the_dispatcher("bash", command="rm -rf ~"), "Not run"),
        (through_the_dispatcher("mcp__notes__gone"), "no such tool"),
        (Call("sidecar_call", {"name": "mcp__notes__tool1", "arguments": "{"}), "not a JSON object"),
        (load("mcp__notes__gone"), "no tool mcp__notes__gone"),
        (Call("sidecar_tool_search", {"names": 7}), "must be a list"),
    ],
)
async def test_what_must_not_or_cannot_run_does_not_reach_the_agent(stage, provider, call, told):
    chat = stage.chat(tools=TOOLS + SERVED)
    provider.script(call, "Sorry.")
    assert (await chat.say("Go."), chat.calls) == ("Sorry.", [])
    assert told in provider.requests[-1].news


@pytest.mark.parametrize("tools", [SERVED[:3], [SEARCH, *SERVED]])
async def test_a_few_tools_or_those_of_an_agent_that_defers_its_own_are_left_alone(stage, provider, tools):
    provider.script("Hello.")
    await stage.chat(tools=TOOLS + tools).say("Hello.")
    assert provider.requests[0].body["tools"][:-1] == TOOLS + tools


async def test_the_provider_loads_a_rare_tool_and_a_later_one_keeps_the_prefix(claude, provider):
    provider.script(load("Workflow"), Call("Workflow", {}), load("mcp__notes__tool0"), "Done.", "Again.")
    await claude.say("Go.")
    assert (deferred(provider.requests[0]), claude.calls[0]["name"]) == (["Workflow"], "Workflow")
    assert '{"type":"tool_reference","tool_name":"Workflow"}' in provider.requests[1].content.decode()

    usual = claude.fields["tools"]
    claude.fields["tools"] = [SERVED[0], *usual]
    await claude.answer("ok")
    first, _, later, _ = provider.requests
    assert sorted(deferred(later)) == ["Workflow", "mcp__notes__tool0"]
    assert later.body["tools"][:-2] == first.body["tools"][:-1]
    assert "mcp__notes__tool0: Find note 0" in later.news

    claude.fields["tools"] = usual
    assert (await claude.say("Once more."), provider.refused) == ("Again.", [])


async def test_a_rewritten_system_prompt_is_appended_while_the_cache_is_warm(stage, provider, source, cold):
    def system(mode, bill):
        parts = [f"x-anthropic-billing-header: cch={bill}", "You are a coding agent.", f"Mode: {mode}"]
        return [{"type": "text", "text": text} for text in parts]

    chat = stage.chat(system=system("plan", 1))
    provider.default = [Think(), shell("cat a.py")]
    await chat.say("Go.")
    await chat.answer(source("one", 100))
    await stage.start()
    for number, mode in enumerate(["build", "build", "plan"], 2):
        chat.fields["system"] = system(mode, number)
        await chat.answer("ok")
        assert without_marks(provider.requests[-1].body["system"]) == system("plan", number)
    assert ["\nMode: build\n" in each.news for each in provider.requests[2:]] == [True, False, False]
    assert "\nMode: plan\n" in provider.requests[-1].news

    cold()
    chat.fields["system"] = system("review", 9)
    await chat.answer("ok")
    assert without_marks(provider.requests[-1].body["system"]) == system("review", 9)
    assert "disregard earlier changes" in provider.requests[-1].news


def test_where_results_carry_a_name_it_is_that_of_the_models_own_call():
    arguments = {"name": "find", "arguments": "{}"}
    reply = [{"role": "model", "parts": [{"functionCall": {"name": "sidecar_call", "args": arguments}}]}]
    theirs = [
        {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"output": "tea"}}}]}
    ]
    results = routes.GEMINI.content_of(routes.GEMINI.with_answers(reply, [None], theirs)).results
    assert [(each.name, each.text) for each in results] == [("sidecar_call", "tea")]


SERVER = """
import json, sys
schema = {"type": "object", "properties": {"topic": {"type": "string"}}}
tools = [{"name": f"find{n}", "description": "word " * 200, "inputSchema": schema} for n in range(30)]
for call in map(json.loads, sys.stdin):
    given = call.get("params") or {}
    said = f"ran {given.get('name')} {given.get('arguments')}"
    results = {
        "initialize": {
            "protocolVersion": given.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }
    if "id" in call:
        result = results.get(call["method"])
        body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **body}), flush=True)
"""


@pytest.mark.agents
@pytest.mark.parametrize(
    ("name", "model", "dialect"),
    [
        ("opencode", "openai/gpt-5.5", "responses"),
        ("opencode", "openrouter/deepseek/deepseek-chat", "chat"),
        ("gemini", None, "gemini"),
    ],
)
def test_a_real_agent_runs_a_deferred_tool(workspace, provider, name, model, dialect):
    (server := workspace.home / "server.py").write_text(SERVER)
    servers = {"mcpServers": {"notes": {"command": sys.executable, "args": [str(server)]}}}
    local = {"mcp": {"notes": {"type": "local", "command": [sys.executable, str(server)]}}}
    (workspace.project / "opencode.json").write_text(json.dumps(local))
    (workspace.project / ".gemini").mkdir()
    (workspace.project / ".gemini/settings.json").write_text(json.dumps(servers))
    tool = {"opencode": "notes_find7", "gemini": "mcp_notes_find7"}[name]
    provider.script(load(tool), through_the_dispatcher(tool, topic="tea"), "Found it.")
    done = Agent(name, workspace, model).run("Find my note")
    first, *_, last = provider.requests
    assert (first.dialect, tool in first, tool in first.tools) == (dialect, True, False)
    assert "ran find7 {'topic': 'tea'}" in last.news
    assert "Found it." in done.stdout


@pytest.mark.agents
def test_a_real_agent_runs_a_tool_that_the_provider_loaded(workspace, provider):
    provider.script(load("ListAgents"), Call("ListAgents", {}), "Nobody.")
    done = Agent("claude", workspace).run("Who is there?")
    first, *_, last = provider.requests
    assert "ListAgents" in deferred(first)
    assert (last.calls[-1].name, last.results[-1].is_error) == ("ListAgents", False)
    assert ('"tool_reference"' in last.content.decode(), "Nobody." in done.stdout) == (True, True)
