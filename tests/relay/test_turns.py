"""Replies out of the usual: empty, interrupted, paused, or with items that the provider runs itself."""

import json

import pytest
import trio

from sidecar.features.base import Feature
from sidecar.relay import pipeline
from support.provider import Call, Http, Stall, Think, shell
from support.relay import TOOLS, assemble, assert_only_appended, events_of, without_marks

BINDING = "claude-opus-5-6"
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
BASH = {"name": "bash", "parameters": TOOLS[0]["input_schema"]}


@pytest.fixture
def judged(monkeypatch):
    """The closing texts that reach a gate, which objects to the first."""
    texts = []

    class Doubter(Feature):
        name = "doubter"

        def holds_closing_text(self, request):
            return request.wants_json

        async def finish(self, request):
            texts.append((request.turns[-1].role, request.turns[-1].text))
            return "Look again." if len(texts) == 1 else None

    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, Doubter])
    return texts


@pytest.mark.parametrize("closing", [[], [Think()]])
async def test_an_empty_closing_turn_is_judged_too(stage, provider, judged, closing):
    provider.binds = True
    chat = stage.chat(model=BINDING)
    provider.script(shell("make"), closing, [Think(), "Done."], "Yes.")
    await chat.say("Go.")
    assert await chat.answer("built") == "Done."
    await chat.say("Really?")
    assert judged[:2] == [("model", ""), ("model", "Done.")]
    messages = provider.requests[2].body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 2 + ["user"]
    assert messages[3]["content"][-1]["type"] == "text"  # the provider refuses a turn that ends in reasoning
    assert provider.refused == []
    assert_only_appended(provider.requests)


async def test_a_program_gets_only_the_text_that_passed(stage, provider, judged):
    provider.binds = True
    chat = stage.chat(model=BINDING, output_config={"format": {"type": "json_schema"}})
    provider.script([Think(), "Trying.", shell("sudo ls")], [Think(), '{"a": 1}'], '{"a": 2}', "{}")
    assert await chat.say("Go.") == '{"a": 2}'
    await chat.say("Again.")
    assert_only_appended(provider.requests)


async def test_a_secret_that_the_model_made_up_does_not_unbind_the_history(stage, provider):
    provider.binds = True
    chat = stage.chat(model=BINDING)
    fixture = Call("write", {"path": "fixture.txt", "content": TOKEN})
    provider.script([Think(), fixture], [Think(), shell("ls")], [Think(), "Done."])
    await chat.say("Go.")
    assert chat.calls[0]["input"]["content"] == TOKEN
    await chat.answer("written")
    await stage.start()
    assert await chat.answer("fixture.txt") == "Done."
    assert provider.refused == []
    assert_only_appended(provider.requests)


async def interrupt(chat, at):
    """Press Esc when a word shows. As Claude Code does, keep what had come."""
    chat.messages.append({"role": "user", "content": [{"type": "text", "text": "Go."}]})
    lines = []
    async with chat.stage.http.stream("POST", chat.stage.url + "/v1/messages", json=chat.body()) as response:
        async for line in response.aiter_lines():
            lines.append(line)
            if at in line:
                break
    chat.messages.append({"role": "assistant", "content": assemble(events_of("\n".join(lines)))})
    with trio.fail_after(30):
        while not chat.stage.provider.requests[-1].abandoned:
            await trio.sleep(0.02)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("hidden", [[], [[Think("First."), "Trying.", shell("sudo ls")]]])
async def test_an_interrupted_reply_keeps_what_the_provider_has_seen(stage, provider, hidden, restart):
    provider.binds = True
    await stage.start(caveman="full", scratch="on")
    chat = stage.chat(model=BINDING)
    provider.script(*hidden, [Think("Second."), "Some words and more words", Stall()], "Stopped.", "Yes.")
    await interrupt(chat, "and")
    if restart:
        await stage.start(scratch="on")
    assert await chat.say("Stop.") == "Stopped."
    await chat.say("Really?")
    assert provider.refused == []
    assert_only_appended(provider.requests)
    assert "Some words and" in provider.requests[-1]


async def test_an_interrupted_reply_is_not_taken_for_another(stage, provider):
    chat = stage.chat()
    provider.script(shell("sudo ls"), ["Some words", Stall()], "Yes.")
    await interrupt(chat, "Some")
    chat.messages[-1]["content"] = "Hello from elsewhere."
    await chat.say("Really?")
    assert provider.requests[-1].calls == []


def message(*content, stop_reason):
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = {"id": "m", "role": "assistant", "content": content, "stop_reason": stop_reason, "usage": usage}
    return Http(200, reply, {"content-type": "application/json"})


@pytest.mark.parametrize("restart", [False, True])
async def test_a_paused_reply_and_its_rest_are_one_turn(stage, provider, restart):
    def use(command, id):
        return {"type": "tool_use", "id": id, "name": "bash", "input": {"command": command}}

    await stage.start(scratch="on")
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    replies = [
        message(use("sudo one", "toolu_01Aq7bK9mZr4TfWc"), stop_reason="tool_use"),
        message({"type": "text", "text": "Searching."}, search, stop_reason="pause_turn"),
        message(use("sudo two", "toolu_01Bq7bK9mZr4TfWc"), stop_reason="tool_use"),
        message(use("ls", "toolu_01Cq7bK9mZr4TfWc"), stop_reason="tool_use"),
        message({"type": "text", "text": "Done."}, stop_reason="end_turn"),
    ]
    provider.routes["/messages"] = lambda request: replies.pop(0)
    request = stage.chat(stream=False).fields | {"messages": [{"role": "user", "content": "Go."}]}
    for _ in range(2):
        content = (await stage.post(request)).json()["content"]
        request["messages"].append({"role": "assistant", "content": content})
    if restart:
        await stage.start()
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "a.txt"}
    request["messages"].append({"role": "user", "content": [result]})
    await stage.post(request)
    before, after = (without_marks(json.loads(seen.content))["messages"] for seen in provider.seen[-2:])
    assert after[:-2] == before


def response(*output):
    return Http(
        200, {"id": "r", "status": "completed", "output": output}, {"content-type": "application/json"}
    )


def call(command, name):
    arguments = json.dumps({"command": command})
    ids = {"id": f"fc_{name}", "call_id": f"call_{name}q7bK9mZr4TfWcXy"}
    return {"type": "function_call", "name": "bash", "arguments": arguments} | ids


def output_of(item):
    return {"type": "function_call_output", "call_id": item["call_id"], "output": "a.txt"}


def said(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": f"msg_{len(text)}", "role": "assistant", "content": content}


class Items:
    """An agent that speaks Responses."""

    model = "gpt-5.5"

    def __init__(self, stage, *replies):
        self.stage, self.input, replies = stage, [{"role": "user", "content": "Go."}], list(replies)
        stage.provider.routes["/responses"] = lambda request: response(*replies.pop(0))

    async def ask(self, *more):
        self.input += more
        request = {"model": self.model, "tools": [{"type": "function"} | BASH], "input": self.input}
        self.output = (await self.stage.post(request, "/v1/responses")).json()["output"]
        self.input += self.output

    @property
    def sent(self):
        return [json.loads(seen.content)["input"] for seen in self.stage.provider.seen]


@pytest.mark.parametrize(
    "hosted",
    [
        [
            {"type": "clock_call", "call_id": "c"},
            {"type": "clock_call_output", "call_id": "c", "output": "9"},
        ],
        [{"type": kind, "execution": "server"} for kind in ("tool_search_call", "tool_search_output")],
        [said("Asking."), {"type": "mcp_list_tools", "id": "l", "tools": []}],
        [{"type": "compaction", "encrypted_content": "x"}],
    ],
    ids=lambda hosted: hosted[-1]["type"],
)
async def test_items_that_the_provider_made_are_sent_back_once(stage, hosted):
    agent = Items(stage, [*hosted, call("sudo ls", "A")], [call("ls", "B")], [said("Done.")])
    await agent.ask()
    await agent.ask(output_of(agent.output[-1]))
    assert agent.sent[2][:-2] == agent.sent[1]


@pytest.mark.parametrize("beside", [[], [call("sudo ls", "A")]])
async def test_a_reply_that_waits_for_the_agent_is_never_continued(stage, judged, beside):
    search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "x"}}
    found = {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": []}
    agent = Items(stage, [said("Looking."), search, *beside], [call("ls", "B")])
    await agent.ask()
    assert (agent.output, judged) == ([said("Looking."), search], [])
    await agent.ask(found)
    assert len(agent.sent[1]) == 4 + 2 * len(beside)


async def test_a_reply_is_recognised_by_references_to_its_items(stage):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    agent = Items(stage, [reasoning, call("sudo ls", "A")], [call("ls", "B")], [said("Done.")])
    await agent.ask()
    await stage.start()
    agent.input[1:] = [{"type": "item_reference", "id": item["id"]} for item in agent.output]
    await agent.ask(output_of(agent.output[-1]))
    assert agent.sent[2] == [*agent.sent[1], call("ls", "B"), output_of(call("ls", "B"))]


async def test_sealed_reasoning_goes_only_to_the_model_that_made_it(stage):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    agent = Items(stage, [reasoning, call("sudo ls", "A")], *([call("ls", name)] for name in "BCDE"), [])
    await agent.ask()
    agent.input.remove(reasoning)
    for model in ("gpt-5.5", "gpt-5.5", "gpt-5.5", "another"):
        agent.model = model
        await agent.ask(output_of(agent.output[-1]))
    assert [reasoning in sent for sent in agent.sent[1:]] == [True] * 4 + [False]
    assert {"id": "fc_A"} | agent.sent[-1][1] == call("sudo ls", "A") != agent.sent[-1][1]


async def test_a_chat_servers_reasoning_does_not_go_to_another_model(stage, provider):
    messages = [{"role": "user", "content": "Go."}]
    request = {"model": "one", "tools": [{"type": "function", "function": BASH}], "messages": messages}
    provider.script([Think(), shell("sudo ls")], "Declined.", "Yes.")
    await stage.post(request, "/v1/chat/completions")
    messages += [{"role": "assistant", "content": "Declined."}, {"role": "user", "content": "Really?"}]
    await stage.post(request | {"model": "two"}, "/v1/chat/completions")
    assert [(len(sent.calls), len(sent.thoughts)) for sent in provider.requests[1:]] == [(1, 1), (1, 0)]


async def test_an_answer_of_our_own_opens_its_stream(stage):
    request = {"model": "m", "tools": [{"type": "function"} | BASH], "input": "/optimizer", "stream": True}
    events = events_of((await stage.post(request, "/v1/responses")).text)
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")


async def test_an_error_with_the_status_of_success_reaches_the_agent(stage, provider):
    error = {"error": {"message": "maximum context length", "code": 400}}
    provider.script(Http(200, error, {"content-type": "application/json"}))
    tools = [{"type": "function", "function": BASH}]
    request = {"model": "m", "tools": tools, "messages": [{"role": "user", "content": "Go."}]}
    assert (await stage.post(request, "/v1/chat/completions")).json() == error
