"""Any split of a stream's bytes gives the same result, and no stream can slip a call past the splicer."""

import contextlib
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.conversation import Call
from sidecar.dialects import routes
from sidecar.dialects.frames import NamedEvents, ServerSentEvents
from sidecar.dialects.splicer import ProviderError
from sidecar.errors import BrokenReply
from support import script
from support.provider import WIRES
from support.wires.common import CONTENT_SENT, Request

DIALECTS = {
    "anthropic": routes.ANTHROPIC,
    "chat": routes.CHAT,
    "responses": routes.RESPONSES,
    "gemini": routes.GEMINI,
}
OPENINGS = {
    "anthropic": {"max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]},
    "chat": {"messages": [{"role": "user", "content": "Go."}]},
    "responses": {"input": "Go."},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]},
}
TEXT = "żółć 日本 🙂 \u2028 done"
each_dialect = pytest.mark.parametrize("name", DIALECTS)


def stream_of(name):
    request = Request("POST", "host", "/v1/models/m:streamGenerateContent?alt=sse", {}, b"", b"", name)
    request.body, request.model, request.stream = {"model": "m", "stream": True} | OPENINGS[name], "m", True
    WIRES[name].read(request)
    calls = [script.Call("bash", {"command": f"echo {TEXT} {number}"}, f"call_{number}") for number in (0, 1)]
    reply = script.Reply([script.Think(TEXT), script.Say(TEXT), *calls], input_tokens=50)
    return b"".join(
        frame for frame in WIRES[name].answer(request, reply, "1")[1] if frame is not CONTENT_SENT
    )


def relay(name, chunks, decide=lambda calls: calls):
    """The bytes that the agent gets before the calls are judged, all its bytes, and the reply."""
    splicer = DIALECTS[name].splicer({})
    early, reply = b"".join(map(splicer.feed, chunks)), splicer.end()
    return early, early + splicer.release(decide(reply.calls)), reply


def data_in(stream):
    return [frame.data for frame in ServerSentEvents().feed(stream)]


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@each_dialect
@given(places=st.lists(st.integers(0, 10**5), max_size=60), line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_split_and_line_end_gives_the_same_result(name, places, line_end):
    stream = stream_of(name).replace(b"\n", line_end)
    _, whole, reply = relay(name, cut(stream, places))
    assert (whole, reply) == (stream, relay(name, [stream_of(name)])[2])
    assert [call.args["command"] for call in reply.calls] == [f"echo {TEXT} 0", f"echo {TEXT} 1"]
    assert DIALECTS[name].content_of(reply.messages).prose == [TEXT]


@each_dialect
def test_the_agent_gets_exactly_the_calls_that_were_decided(name):
    changed = Call("call_1", "bash", {"command": "changed"})
    early, whole, _ = relay(name, [stream_of(name)], lambda calls: [None, changed])
    assert b"call_" not in early
    assert b"echo" not in whole
    assert relay(name, [whole])[2].calls == [changed]


@each_dialect
@given(data=st.data())
def test_a_damaged_stream_is_read_or_called_broken(name, data):
    frames = [data or "[DONE]" for data in data_in(stream_of(name))]
    for _ in range(data.draw(st.integers(1, 3))):
        holder = frames
        while True:  # walk down to some value, and spoil it
            key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
            if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 3))):
                break
            holder = holder[key]
        if data.draw(st.booleans()):
            del holder[key]
        else:
            holder[key] = data.draw(st.sampled_from([None, 7, "x", [], {}, [None]]))
    stream = b"".join(b"data: %s\n\n" % json.dumps(frame).encode() for frame in frames)
    with contextlib.suppress(BrokenReply):
        assert b"echo" not in relay(name, [stream], lambda calls: [None] * len(calls))[0]
        reply = relay(name, [stream])[2]
        assert all(isinstance(call.name, str) and isinstance(call.args, dict) for call in reply.calls)


@given(
    data=st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"{}", b":", b"\xff", b"a"])),
    places=st.lists(st.integers(0, 99)),
)
def test_the_parser_gives_the_same_frames_for_any_bytes(data, places):
    whole, split = ServerSentEvents(), ServerSentEvents()
    pieces = [frame for chunk in cut(b"".join(data), places) for frame in split.feed(chunk)]
    pieces += split.finish()
    assert pieces == whole.feed(b"".join(data)) + whole.finish()
    assert b"".join(frame.raw for frame in pieces) == b"".join(data)


def chunks(*deltas, reason="tool_calls"):
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    return [b"data: %s\n\n" % json.dumps({"id": "c", "choices": [choice]}).encode() for choice in choices]


def piece(arguments, **fields):
    name = {"name": fields.pop("name")} if "name" in fields else {}
    return {"tool_calls": [fields | {"function": name | {"arguments": arguments}}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece('{"n":1}', name="a", id="x"), piece('{"n":2}', name="b", id="y")],
        [piece('{"n":1}', name="a"), piece('{"n":', name="b"), piece("2}")],
        [piece('{"n":1}', name="a", id="x", index=0), piece('{"n":2}', name="b", id="y", index=0)],
        [piece({"n": 1}, name="a", id="x", index=0), piece({"n": 2}, name="b", id="y", index=1)],
        [
            *(piece('{"n":', name=name, id=name, index=at) for at, name in enumerate("ab")),
            *(piece(f"{at + 1}}}", name=name, id=name, index=at) for at, name in enumerate("ab")),
        ],
    ],
    ids=["no index", "no index or id", "one index", "objects", "interleaved"],
)
def test_the_habits_of_chat_compatible_servers(deltas):
    _, whole, reply = relay("chat", chunks(*deltas, reason="stop"))
    assert [(call.name, call.args) for call in reply.calls] == [("a", {"n": 1}), ("b", {"n": 2})]
    assert whole == b"".join(chunks(*deltas, reason="stop"))


@pytest.mark.parametrize(
    ("arguments", "args", "is_cut", "is_malformed"),
    [
        ("null", {}, False, False),
        ("", {}, False, False),
        ('{"command": "sudo', {"command": "sudo"}, True, False),
        ('{"a": ["b\\u00', {"a": ["b"]}, True, False),
        ('{"a": 1, "b": tr', {"a": 1, "b": None}, True, False),
        ("sudo ls", {}, False, True),
        ("[1]", {}, False, True),
    ],
)
def test_odd_arguments_are_read_as_agents_read_them_and_not_sent_back(arguments, args, is_cut, is_malformed):
    stream = chunks(piece(arguments, name="bash", id="x"))
    _, whole, reply = relay("chat", stream)
    assert (whole, reply.calls) == (b"".join(stream), [Call("x", "bash", args, is_malformed, is_cut)])
    assert routes.CHAT.replayable({}, reply.messages)[0]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_responses_call_named_only_by_the_last_event_is_held_too():
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "sudo ls"}'}
    stream = events({"type": "response.completed", "response": {"id": "r", "output": [call]}})[0]
    _, whole, reply = relay("responses", [stream], lambda calls: [None])
    assert len(reply.calls) == 1
    assert b"sudo" not in whole


@pytest.mark.parametrize("name", ["anthropic", "responses"])
def test_unknown_events_pass_through(name):
    novelty = b'event: novelty\ndata: {"type": "novelty", "depth": 3}\n\n'
    early, _, _ = relay(name, [novelty, stream_of(name)])
    assert early.startswith(novelty)


def events(*events):
    return [NamedEvents().encode(event) for event in events]


def item_done(item):
    return {"type": "response.output_item.done", "output_index": 0, "item": item}


SUDO = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "sudo ls"}'}
CREATED = {"type": "response.created", "response": {"id": "r", "output": []}}
COMPLETED = {"type": "response.completed", "response": {"id": "r", "output": []}}


def test_items_that_share_an_index_are_each_judged():
    text = {"type": "message", "role": "assistant", "content": []}
    stream = events(item_done(text), item_done(SUDO), item_done(SUDO | {"call_id": "d"}), COMPLETED)
    _, whole, reply = relay("responses", stream, lambda calls: [None] * len(calls))
    assert [call.id for call in reply.calls] == ["c", "d"]
    assert b"sudo" not in whole


def test_the_last_event_repeats_the_call_as_it_was_judged():
    closing = COMPLETED | {"response": {"id": "r", "output": [SUDO]}}
    assert b"sudo" not in relay("responses", events(item_done(SUDO | {"arguments": "{}"}), closing))[1]


def test_a_byte_order_mark_hides_no_call():
    first, *rest = chunks(piece('{"command": "sudo ls"}', name="bash", id="x"))
    early, _, reply = relay("chat", [b"\xef\xbb\xbf" + first, *rest])
    assert (early, len(reply.calls)) == (b"", 1)


def test_a_block_whose_type_is_only_in_its_name_is_not_let_by():
    start = b'event:content_block_start\ndata:{"index": 0, "content_block": {"type": "tool_use"}}\n\n'
    early, _, reply = relay("anthropic", [start, stream_of("anthropic")])
    assert (early, len(reply.calls)) == (b"", 3)


def test_no_keepalive_comes_before_the_response_is_created():
    assert routes.RESPONSES.splicer({}).keepalive(emphatic=False) == b""


def test_a_failure_in_a_hidden_turn_names_the_response_that_the_agent_knows():
    splicer = routes.RESPONSES.splicer({})
    splicer.feed(b"".join(events(CREATED, COMPLETED)))
    splicer.end()
    splicer.release([], is_last=False)
    splicer.begin()
    splicer.feed(*events({"type": "response.failed", "response": {"id": "other", "error": {"code": "busy"}}}))
    with pytest.raises(ProviderError) as caught:
        splicer.end()
    (response,) = (data["response"] for data in data_in(caught.value.rest))
    assert (response["id"], response["error"]) == ("r", {"code": "busy"})


def test_a_chat_server_gets_back_only_what_requests_may_hold():
    deltas = {"reasoning": "Hm.", "channel": "analysis", "token_ids": [1]}, piece("", name="recall", id="x")
    (message,) = routes.CHAT.replayable({}, relay("chat", chunks(*deltas))[2].messages)
    assert message.keys() == {"role", "content", "reasoning", "tool_calls"}
    assert message["tool_calls"][0]["function"]["arguments"] == "{}"
