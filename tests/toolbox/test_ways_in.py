"""The command, the MCP server and the wire."""

import json
import subprocess
import sys

import anthropic
import pytest
from mcp import Client, StdioServerParameters

from sidecar.conversation import Call
from sidecar.toolbox import calling, registry
from sidecar.toolbox.wire import Toolbox
from support import script
from support.requests import make_request, make_run
from support.workspace import SIDECAR

TRUSTED = {"asks_before_writing": False, "limits_reading": False, "checks_commands": False}


def test_the_command(workspace):
    (workspace.project / "a.txt").write_text("hello\nworld\n")
    assert workspace.sidecar("tool", "read", '{"path": "a.txt:2"}').stdout == "[a.txt#6EB4]\n2:world\n"
    (workspace.project / "a.txt").write_text("new\nhello\nworld\n")
    assert workspace.sidecar("tool", "edit", json.dumps({"input": "[a.txt#6EB4]\nCUT 1"})).returncode == 0
    assert (workspace.project / "a.txt").read_text() == "new\nworld\n"
    assert "set EXA_API_KEY" in workspace.sidecar("tool").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["raed"], "did you mean read"),
        (["read", "{path: a}"], "not JSON"),
        (["read", "[]"], "JSON object"),
        (["read"], "missing required field `path`"),
        (["read", '{"path": "a", "limit": "many"}'], "for `limit`"),
        (["read", '{"path": "none"}'], "does not exist"),
    ],
)
def test_the_command_explains_a_mistake(workspace, arguments, message):
    done = workspace.sidecar("tool", *arguments)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


async def test_the_official_mcp_client(workspace):
    (workspace.project / "a.txt").write_text("hello\nworld\n")
    (workspace.project / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    server = StdioServerParameters(command=SIDECAR, args=["mcp"], env=workspace.env, cwd=workspace.project)
    async with Client(server) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert "web_search" not in tools
        assert (tools["search"].annotations.read_only_hint, tools["edit"].annotations.read_only_hint) == (
            True,
            False,
        )
        header = (await client.call_tool("search", {"pattern": "world"})).content[0].text.splitlines()[0]
        assert not (await client.call_tool("edit", {"input": f"{header}\nPUT 2:\n+there"})).is_error
        assert (await client.call_tool("read", {"path": "a.png"})).content[1].mime_type == "image/png"
        assert (await client.call_tool("read", {"path": "../outside"})).is_error
        assert (await client.call_tool("nothing", {})).is_error
    assert (workspace.project / "a.txt").read_text() == "hello\nthere\n"


@pytest.mark.parametrize("name", registry.TOOLS)
def test_schemas_are_plain(name):
    tool = calling.definition(registry.TOOLS[name])
    assert tool.description
    assert not any(word in json.dumps(tool.schema) for word in ("$ref", '"null"'))
    assert all({"type", "anyOf"} & set(field) for field in tool.schema["properties"].values())


def test_nothing_is_loaded_while_the_toolbox_is_off():
    code = "import sys, sidecar.toolbox.wire; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert [name for name in loaded if name.count(".") > 2 and name.startswith("sidecar.toolbox")] == []
    assert {name.partition(".")[0] for name in loaded}.isdisjoint(
        {"ast_grep_py", "mcp", "playwright", "wcmatch"}
    )


def on_the_wire(workspace, registration, settings=None, **fields):
    run = make_run(workspace.env, **TRUSTED | registration)
    fields = {"agent_tools": ("bash", "read", "write", "edit", "grep", "ls")} | fields
    settings = {"toolbox": "on"} | (settings or {})
    return Toolbox(run), make_request(run, settings=settings, project=workspace.project, **fields)


@pytest.mark.parametrize(
    ("registration", "settings", "fields", "names"),
    [
        ({}, {}, {}, "read write edit search todo"),
        ({}, {"toolbox": "off"}, {}, ""),
        ({}, {"mode": "read-only"}, {}, "read search todo"),
        ({"asks_before_writing": True}, {}, {}, "read search todo"),
        ({"limits_reading": True}, {}, {}, "todo"),
        ({}, {}, {"agent_tools": ("Read", "Grep", "TodoWrite")}, "read search"),
        ({}, {}, {"agent_tools": ("Read", "mcp__sidecar__read")}, ""),
        ({}, {}, {"agent": "omp"}, ""),
    ],
)
def test_what_is_offered(workspace, registration, settings, fields, names):
    toolbox, request = on_the_wire(workspace, registration, settings, **fields)
    offered = [tool.name.removeprefix("sidecar_") for tool in toolbox.tools(request)]
    assert [name for name in offered if name in ("read", "write", "edit", "search", "todo")] == names.split()
    assert bool(toolbox.withdrawn(request)) == bool(toolbox.overlay(request)) == ("search" in names)
    assert ("sidecar_edit" in (toolbox.overlay(request) or "")) == ("edit" in names)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write", {"path": "a.txt", "content": "x"}),
        ("render_mermaid", {"mermaid": "graph LR\nA-->B", "outputPath": "a.txt"}),
        ("read", {"path": "URL"}),
    ],
)
async def test_an_agent_that_asks_is_not_bypassed(workspace, provider, name, arguments):
    toolbox, request = on_the_wire(workspace, {"asks_before_writing": True})
    arguments = {key: value.replace("URL", provider.url) for key, value in arguments.items()}
    assert (await toolbox.serve(request, Call("1", f"sidecar_{name}", arguments))).is_error
    assert not (workspace.project / "a.txt").exists()
    assert not provider.seen


async def test_the_guard_s_yes_holds_for_the_path_that_it_was_asked_about(workspace):
    path = workspace.project / "notes.txt"
    path.write_text("hello\nworld\n")
    toolbox, request = on_the_wire(workspace, {}, {"protected": ("notes.txt",)})
    await toolbox.serve(request, Call("1", "sidecar_edit", {"input": "[notes.txt#6EB4]\nCUT 1"}))
    assert path.read_text() == "world\n"
    header = (await toolbox.serve(request, Call("2", "sidecar_read", {"path": "notes.txt"}))).text.split()[0]
    misnamed = {"input": f"{header.replace('notes', 'other')}\nCUT 1"}
    assert (await toolbox.serve(request, Call("3", "sidecar_edit", misnamed))).is_error
    assert path.read_text() == "world\n"


def test_a_loop_through_the_running_proxy(workspace, provider, token):
    lines = [f"token = {token}", *(f"value_{n} = {n}" for n in range(1500))]
    path = workspace.project / "app.ini"
    path.write_text("\n".join(lines))

    def edit(request):
        header, first = request.results[-1].text.splitlines()[:2]
        return script.Call("sidecar_edit", {"input": f"{header}\nPUT 1:\n+old_{first.removeprefix('1:')}"})

    provider.script(
        script.Call("sidecar_search", {"pattern": "^token"}),
        script.Call("sidecar_read", {"path": "app.ini"}),
        edit,
        "Done.",
    )
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("bash", "read", "write", "grep")]
    variables = {"SIDECAR_TOOLBOX": "on", "ANTHROPIC_BASE_URL": provider.url}
    with workspace.running(env=variables) as env:
        reply = anthropic.Anthropic(api_key="dummy", base_url=env["ANTHROPIC_BASE_URL"]).messages.create(
            model="claude-sonnet-4-6",
            max_tokens=99,
            tools=tools,
            messages=[{"role": "user", "content": "Go"}],
        )
    assert [block.text for block in reply.content] == ["Done."]
    assert "grep" not in provider.requests[0].tools
    searched, read, _ = (result.text for result in provider.requests[-1].results)
    assert read.splitlines()[0] in searched
    assert read.splitlines()[2:] == [f"{n}:{line}" for n, line in enumerate(lines[1:], 2)]
    assert not any(token in request for request in provider.requests)
    assert path.read_text() == "old_" + "\n".join(lines)
