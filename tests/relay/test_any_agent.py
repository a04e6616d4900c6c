"""Agents that we have never met, and requests to a model host that ask no model."""

import gzip
import json
import re

import pytest

from support.provider import Call, Http, Reply
from support.scenes import made_up_key

KEY = made_up_key()
TEXT = {"type": "string"}


def hidden_in(request):
    return re.search(r"\[SECRET:[\w:-]+\]", request.content.decode())[0]


def tool(name, description="", **arguments):
    schema = {"type": "object", "properties": arguments}
    return {"name": name, "description": description, "input_schema": schema}


@pytest.mark.parametrize(
    ("tools", "call"),
    [
        ([tool("do_steps", commands={"type": "array"})], Call("do_steps", {"commands": ["ls", "sudo id"]})),
        ([tool("act", "Runs a bash script.", script=TEXT)], Call("act", {"script": "sudo id"})),
        (
            [tool("keep", "Saves a file.", target_file=TEXT, text=TEXT)],
            Call("keep", {"target_file": "/etc/hosts"}),
        ),
        ([tool("weather", city=TEXT)], Call("bash", {"command": "sudo id"})),
        ([], Call("bash", {"command": "sudo id"})),  # the provider may hold the tools
    ],
)
async def test_a_call_is_guarded_whatever_its_tool_or_its_request(stage, provider, tools, call):
    provider.script(call, "I may not.")
    chat = stage.chat(tools=tools)
    assert (await chat.say("Go"), chat.calls) == ("I may not.", [])
    assert provider.requests[-1].results[0].text.startswith("Not run")


async def test_an_applications_own_tool_is_left_alone(stage, provider):
    await stage.start(mode="read-only")
    provider.script(Call("weather", {"city": "sudo id"}))
    chat = stage.chat(tools=[tool("weather", city=TEXT)])
    await chat.say("Go")
    assert [call["input"] for call in chat.calls] == [{"city": "sudo id"}]
    assert list(provider.requests[0].tools) == ["weather"]


async def test_an_applications_malformed_call_is_its_own_to_handle(stage, provider):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "[1]"}}
    reply = {
        "choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}]
    }
    provider.script(Http(200, reply))
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Go"}]}
    assert (await stage.post(body, "/v1/chat/completions")).json() == reply


async def test_an_application_may_ask_for_several_choices(stage, provider):
    provider.script(Reply(["One."]))
    body = {"model": "gpt-4o", "n": 2, "messages": [{"role": "user", "content": "Go"}]}
    assert (await stage.post(body, "/v1/chat/completions")).status_code == 200


@pytest.mark.parametrize(("others", "is_restored"), [([], True), ([tool("write", path=TEXT)], False)])
async def test_a_secret_is_restored_only_by_the_agents_own_way_to_write(stage, provider, others, is_restored):
    provider.default = "Done."
    provider.script(lambda request: Call("save", {"path": ".env", "content": f"KEY={hidden_in(request)}"}))
    chat = stage.chat(tools=[tool("save", path=TEXT, content=TEXT), *others])
    await chat.say(f"Keep {KEY}")
    assert (KEY in json.dumps(chat.calls)) == is_restored


async def arrives(stage, provider, path, body, **headers):
    provider.routes[path] = lambda request: Http(200, {})
    assert (await stage.post(body, path, headers)).status_code == 200
    return provider.seen[-1].content


@pytest.mark.parametrize("kind", ["application/json; charset=utf-8", "text/plain", ""])
@pytest.mark.parametrize("body", [{"query": f"why {KEY}"}, [{"metadata": {"name": KEY}}]])
async def test_any_json_for_a_model_host_is_redacted(stage, provider, body, kind):
    sent = await arrives(stage, provider, "/backend-api/codex/alpha/search", body, **{"content-type": kind})
    assert (KEY.encode() in sent, b"[SECRET:" in sent) == (False, True)


async def test_so_is_compressed_json(stage, provider):
    body = gzip.compress(json.dumps({"query": KEY}).encode())
    assert b"[SECRET:" in await arrives(stage, provider, "/search", body, **{"content-encoding": "gzip"})


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/oauth/token", json.dumps({"refresh_token": KEY}).encode()),
        ("/api/accounts/deviceauth/usercode", json.dumps({"code": KEY}).encode()),
        ("/search", b'{ "query" :  "nothing to hide" }'),
        ("/ping", b"not JSON"),
        ("/ping", b""),
    ],
)
async def test_logins_and_what_holds_no_secret_arrive_as_sent(stage, provider, path, body):
    assert await arrives(stage, provider, path, body) == body


@pytest.mark.parametrize(
    ("path", "body", "is_touched"),
    [
        ("/secrets", {"text": KEY}, False),
        ("/channels/1/messages", {"content": KEY}, False),
        ("/api/chat", {"messages": [KEY]}, False),
        ("/api/chat", [KEY], False),
        ("/v1/embeddings", {"model": "m", "input": KEY}, True),
    ],
)
async def test_on_a_server_that_may_be_anything_only_model_requests_are_touched(
    stage, provider, path, body, is_touched
):
    stage.mixed_hosts = [("127.0.0.1", None)]
    await stage.start()
    assert (KEY.encode() not in await arrives(stage, provider, path, body)) == is_touched
