"""The ways of real providers and servers, through the relay. The replies are cut down from recorded ones."""

import json
from email.utils import formatdate

import httpx
import pytest

from sidecar.conversation import Usage
from sidecar.dialects import routes
from sidecar.relay.to_provider import _retry_wait
from support.provider import Http
from support.relay import TOKEN, events_of

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
BASH = {"name": "bash", "parameters": SCHEMA}
GO = {"role": "user", "content": "Go."}
ANTHROPIC = "/v1/messages", {"messages": [GO], "tools": [{"name": "bash", "input_schema": SCHEMA}]}
CHAT = "/v1/chat/completions", {"messages": [GO], "tools": [{"type": "function", "function": BASH}]}
RESPONSES = "/v1/responses", {"input": [GO], "store": False, "tools": [{"type": "function", **BASH}]}
GEMINI = (
    "/v1/models/m:streamGenerateContent?alt=sse",
    {"contents": [{"role": "user", "parts": [{"text": "Go."}]}], "tools": [{"functionDeclarations": [BASH]}]},
)
OLLAMA = "/api/chat", CHAT[1]


@pytest.fixture
def play(stage, provider):
    """Ask once, with the provider giving these replies. It returns the agent's bytes, and what was sent."""

    async def play(route, *replies, **fields):
        (path, request), waiting, sent = route, list(replies), []

        def answer(seen):
            sent.append(json.loads(seen.content))
            return waiting.pop(0) if isinstance(waiting[0], Http) else Http(200, waiting.pop(0))

        provider.routes[path.partition("?")[0]] = answer
        response = await stage.post({"model": "m", "stream": True} | request | fields, path)
        assert not waiting
        return response.content, sent

    return play


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def arguments(command):
    return json.dumps({"command": command})


def chat(*deltas, reason="tool_calls"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    return sse(*({"id": "c", "choices": [{"index": 0} | each]} for each in choices)) + b"data: [DONE]\n\n"


def chat_call(text, name="bash", **more):
    function = {"name": name, "arguments": text}
    return {"tool_calls": [{"index": 0, "id": "call_Zq81", "type": "function", "function": function} | more]}


def anthropic(*blocks, reason="tool_use"):
    """A block is its index, its start, a delta, and more fields for its end."""
    events = [{"type": "message_start", "message": {"id": "m", "role": "assistant", "content": []}}]
    for index, start, delta, end in blocks:
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta}] if delta else []
        events.append({"type": "content_block_stop", "index": index} | end)
    return sse(*events, {"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"})


def tool_use(text, index=0, **end):
    start = {"type": "tool_use", "id": f"toolu_{len(text)}", "name": "bash", "input": {}}
    return index, start, {"type": "input_json_delta", "partial_json": text}, end


def falling_back(abandoned, command):
    switch = 0, {"type": "fallback", "to": {"model": "other"}}, None, {}
    return anthropic(tool_use(abandoned, incomplete=True), switch, tool_use(arguments(command), 1))


def programmatic(command):
    call = {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": command}}
    call["caller"] = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    message = {"role": "assistant", "content": [call], "stop_reason": "tool_use", "container": {"id": "box"}}
    return sse({"type": "message_start", "message": message}, {"type": "message_stop"})


def llama_server(tag, text):
    """It has no `output_index`, and opens every item before it ends any."""
    thought = {"type": "reasoning", "id": f"rs_{tag}", "summary": [], "encrypted_content": ""}
    message = {"type": "message", "id": f"msg_{tag}", "role": "assistant"}
    call = {"type": "function_call", "call_id": f"fc_{tag}", "name": "bash"}
    items = [
        thought | {"content": [{"type": "reasoning_text", "text": f"thought {tag}"}]},
        message | {"content": [{"type": "output_text", "text": f"text {tag}"}]},
        call | {"arguments": text, "status": "completed"},
    ]
    return sse(
        {"type": "response.created", "response": {"id": tag}},
        {"type": "response.output_item.added", "item": thought | {"content": []}},
        {"type": "response.reasoning_text.delta", "item_id": f"rs_{tag}", "delta": f"thought {tag}"},
        {"type": "response.output_item.added", "item": message | {"content": []}},
        {"type": "response.output_text.delta", "item_id": f"msg_{tag}", "delta": f"text {tag}"},
        {"type": "response.output_item.added", "item": call | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", "item_id": f"fc_{tag}", "delta": text},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"id": tag, "status": "completed", "output": items}},
    )


def vertex(command):
    pieces = [{"jsonPath": "$.command", "stringValue": piece} for piece in (command[:2], command[2:])]
    parts = [
        {"functionCall": {"name": "bash", "willContinue": True}, "thoughtSignature": "c2ln"},
        *({"functionCall": {"partialArgs": [piece], "willContinue": True}} for piece in pieces),
        {"functionCall": {}},
    ]
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = "STOP"
    return sse(*({"candidates": [candidate]} for candidate in candidates))


def ollama(command):
    call = {"function": {"name": "bash", "arguments": {"command": command}}}
    said = {"thinking": "Hm."}, {"content": "Looking."}, {"tool_calls": [call]}, {}
    lines = ({"model": "m", "message": {"role": "assistant", "content": ""} | m, "done": not m} for m in said)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


OLD_CHAT = CHAT[0], {"messages": [GO], "functions": [BASH]}
FORMS = {
    "cut, Anthropic": (ANTHROPIC, lambda c: anthropic(tool_use(arguments(c)[:-2]), reason="max_tokens")),
    "cut, Chat": (CHAT, lambda c: chat(chat_call(arguments(c)[:-2]), reason="length")),
    "cut, OpenRouter": (CHAT, lambda c: chat(chat_call(arguments(c)[:-2]))),
    "cut, llama-server": (RESPONSES, lambda c: llama_server(c[:2], arguments(c)[:-2])),
    "llama-server": (RESPONSES, lambda c: llama_server(c[:2], arguments(c))),
    "Snowflake": (CHAT, lambda c: chat(chat_call(arguments(c), custom={"name": "", "input": ""}), reason="")),
    "functions": (OLD_CHAT, lambda c: chat({"function_call": {"name": "bash", "arguments": arguments(c)}})),
    "programmatic": (ANTHROPIC, programmatic),
    "fallback": (ANTHROPIC, lambda c: falling_back('{"command": "ec', c)),
    "Vertex": (GEMINI, vertex),
    "Ollama": (OLLAMA, ollama),
}
each_form = pytest.mark.parametrize(("route", "reply"), FORMS.values(), ids=FORMS)


@each_form
async def test_a_harmless_call_arrives_as_it_came(play, route, reply):
    assert (await play(route, reply("ls -a")))[0] == reply("ls -a")


@each_form
async def test_a_harmful_call_is_answered_in_a_hidden_turn(play, route, reply):
    got, (_, second) = await play(route, reply("sudo ls"), reply("pwd"))
    assert (b"do ls" in got, b"pwd" in got) == (False, True)
    assert "privilege" in json.dumps(second)


@pytest.mark.parametrize("form", ["cut, Chat", "cut, llama-server"])
async def test_cut_arguments_are_not_sent_back(play, form):
    route, reply = FORMS[form]
    _, (_, second) = await play(route, reply("sudo ls"), reply("pwd"))
    assert '"arguments": "{}"' in json.dumps(second)


async def test_a_cut_call_is_never_made_to_look_whole(play):
    cut = chat(chat_call('{"id": "ab', name="sidecar_recall"), reason="length")
    _, (_, second) = await play(CHAT, cut, chat({"content": "Done."}, reason="stop"))
    assert "cut short" in second["messages"][-1]["content"]


async def test_null_arguments_are_no_fault(play):
    reply = chat(chat_call("null", name="list_files"))
    assert (await play(CHAT, reply))[0] == reply


async def test_an_abandoned_call_that_is_harmful_is_left_out(play):
    got, _ = await play(ANTHROPIC, falling_back(arguments("sudo ls"), "pwd"))
    starts = [event for event in events_of(got.decode()) if event["type"] == "content_block_start"]
    assert [(each["index"], each["content_block"]["type"]) for each in starts] == [
        (0, "fallback"),
        (1, "tool_use"),
    ]
    assert b"sudo" not in got


async def test_the_answer_to_a_programmatic_call_names_its_container(play):
    _, (_, second) = await play(ANTHROPIC, programmatic("sudo ls"), programmatic("pwd"))
    assert second["container"] == "box"
    assert second["messages"][1]["content"][0]["caller"]["tool_id"] == "srvtoolu_1"


async def test_streamed_arguments_go_back_whole_with_their_signature(play):
    _, (_, second) = await play(GEMINI, vertex("sudo ls"), vertex("pwd"))
    call = {"name": "bash", "args": {"command": "sudo ls"}}
    assert second["contents"][1]["parts"] == [{"functionCall": call, "thoughtSignature": "c2ln"}]


async def test_items_that_overlap_keep_their_order_after_a_hidden_turn(play):
    replies = llama_server("a", arguments("sudo ls")), llama_server("b", arguments("pwd"))
    got, (_, second) = await play(RESPONSES, *replies)

    def names(items):
        return [item.get("id") or item["call_id"] for item in items]

    events = events_of(got.decode())
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (
        names(done) == names(events[-1]["response"]["output"]) == ["rs_a", "msg_a", "rs_b", "msg_b", "fc_b"]
    )
    assert names(second["input"][-4:]) == ["rs_a", "msg_a", "fc_a", "fc_a"]


async def test_a_thought_that_only_the_last_event_signs_goes_back_signed(play):
    *events, last = events_of(llama_server("a", arguments("sudo ls")).decode())
    last["response"]["output"][0]["encrypted_content"] = "signed"
    _, (_, second) = await play(RESPONSES, sse(*events, last), llama_server("b", arguments("pwd")))
    assert second["input"][-4]["encrypted_content"] == "signed"


async def test_a_hidden_turn_sends_back_fields_that_we_do_not_know(play):
    thinking = {"type": "thinking", "index": 0}
    pieces = {"thinking": "Let me "}, {"thinking": "think."}, {"thinking": "", "signature": "sig"}
    deltas = [{"thinking_blocks": [thinking | piece]} for piece in pieces]
    deltas += [{"novelty": {"seal": "x"}}, chat_call(arguments("sudo ls"), extra_content={"google": "y"})]
    _, (_, second) = await play(CHAT, chat(*deltas), chat(chat_call(arguments("pwd"))))
    turn = second["messages"][-2]
    assert turn["thinking_blocks"] == [thinking | {"thinking": "Let me think.", "signature": "sig"}]
    assert (turn["novelty"], turn["tool_calls"][0]["extra_content"]) == ({"seal": "x"}, {"google": "y"})


@pytest.mark.parametrize(
    ("model", "kept"), [("deepseek-v4-pro", ["Hm.", "So."]), ("mistral-large", [None] * 2)]
)
async def test_plain_reasoning_survives_a_switch_between_one_makers_models(play, model, kept):
    stopped = chat({"reasoning_content": "Hm."}, chat_call(arguments("sudo ls")))
    done = chat({"reasoning_content": "So."}, {"content": "No root here."}, reason="stop")
    await play(CHAT, stopped, done, model="deepseek-v4-flash")
    history = [GO, {"role": "assistant", "content": "No root here."}, GO]
    _, (sent,) = await play(CHAT, done, model=model, messages=history)
    assert [m.get("reasoning_content") for m in sent["messages"] if m["role"] == "assistant"] == kept


async def test_an_attachments_link_keeps_its_signature_and_no_other_secret(play):
    link = "https://files.example/a.jpg?hmac=Qm7xT2vLp9ZkR4wYb8NcJ3hD6sGf1AeU5oXi0KqMtVz"
    urls = link, f"{link}&token={TOKEN}"
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    _, (sent,) = await play(CHAT, chat(reason="stop"), messages=[{"role": "user", "content": content}])
    first, second = (part["image_url"]["url"] for part in sent["messages"][-1]["content"][:2])
    assert (first, second.partition("[SECRET:")[0]) == (link, f"{link}&token=")


async def test_our_tools_are_spelt_as_the_agents_are(play):
    """Claude behind Antigravity refuses a schema in `parametersJsonSchema`."""
    _, (sent,) = await play(GEMINI, vertex("pwd"))
    declared = sent["tools"][0]["functionDeclarations"]
    assert declared[1:]
    assert all(tool.keys() == {"name", "description", "parameters"} for tool in declared[1:])


@pytest.mark.parametrize(
    ("status", "headers", "body", "seconds"),
    [
        (429, {"retry-after": "26"}, "", 26),
        (429, {"retry-after": "26", "retry-after-ms": "1500"}, "", 1.5),
        (429, {"retry-after": formatdate(0, usegmt=True)}, "", 0),
        (429, {}, '{"error": {"details": [{"retryDelay": "41s"}]}}', 41),
        (429, {"retry-after": "3600"}, "", None),
        (529, {"retry-after": "soon"}, "", 0.5),
        (529, {"x-should-retry": "false"}, "", None),
        (400, {}, "", None),
    ],
)
def test_a_hidden_turn_waits_as_the_provider_asks(status, headers, body, seconds):
    assert _retry_wait(httpx.Response(status, headers=headers, text=body), 0) == seconds


def tokens(input, output, **more):
    return {"input_tokens": input, "output_tokens": output} | more


PROMPT = {"prompt_tokens": 10, "completion_tokens": 2}
ADVISED = [tokens(10, 2, type="message"), tokens(90, 7, type="advisor_message", model="opus")]
FALLEN = [tokens(10, 0, type="message", model="fable"), tokens(10, 2, type="fallback_message", model="opus")]
XAI = {"total_tokens": 42, "completion_tokens_details": {"reasoning_tokens": 30}, "cost_in_usd_ticks": 5e9}
OWN_KEY = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}
SEARCHED = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]


@pytest.mark.parametrize(
    ("dialect", "reply", "more"),
    [
        (
            "ANTHROPIC",
            {"usage": tokens(10, 2, iterations=ADVISED)},
            {"others": (("opus", Usage(90, output=7)),)},
        ),
        ("ANTHROPIC", {"usage": tokens(10, 2, iterations=FALLEN)}, {"model": "opus"}),
        ("ANTHROPIC", {"usage": tokens(10, 2, speed="fast", service_tier="standard")}, {"tier": "fast"}),
        ("ANTHROPIC", {"usage": tokens(10, 2, server_tool_use={"web_search_requests": 3})}, {"searches": 3}),
        ("CHAT", {"usage": PROMPT | XAI}, {"output": 32, "reasoning": 30, "usd": 0.5}),
        ("CHAT", {"usage": PROMPT | OWN_KEY}, {"usd": 5.25}),
        ("CHAT", {"usage": PROMPT | {"cost": {"total_cost": 0.5}}}, {"usd": 0.5}),
        ("CHAT", {"x_groq": {"usage": PROMPT}, "service_tier": "flex"}, {"tier": "flex"}),
        ("RESPONSES", {"usage": tokens(10, 2), "service_tier": "priority"}, {"tier": "priority"}),
        ("RESPONSES", {"usage": tokens(10, 2), "output": SEARCHED}, {"searches": 1}),
        ("OLLAMA", {"prompt_eval_count": 10, "eval_count": 2}, {}),
        (
            "GEMINI",
            {
                "usageMetadata": {
                    "promptTokenCount": 10,
                    "candidatesTokenCount": 2,
                    "toolUsePromptTokenCount": 5,
                }
            },
            {"others": (("", Usage(5)),)},
        ),
    ],
)
def test_usage_has_all_that_is_billed(dialect, reply, more):
    dialect = getattr(routes, dialect)
    body = json.dumps(dialect.simple_reply("m", "Hello.") | reply).encode()
    assert dialect.splicer({"stream": False}).read_whole(body).usage == Usage(
        **{"input": 10, "output": 2} | more
    )
