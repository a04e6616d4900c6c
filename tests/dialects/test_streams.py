"""Any split of a stream's bytes gives the same result, and no stream can slip a call past the splicer."""

import contextlib
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.conversation import Call
from sidecar.dialects import routes, sse
from sidecar.dialects.splicer import ProviderError
from sidecar.errors import BrokenReply
from sidecar.relay.to_provider import Round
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
    round, early = Round("agent", "m", DIALECTS[name].splicer({})), []
    round.splicer.begin()
    for chunk in [*chunks, None]:
        round.feed(chunk, early)
    reply = round.reply()
    return (
        b"".join(early),
        b"".join(early) + round.splicer.release(decide(reply.calls)) + round.splicer.close(),
        reply,
    )


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@each_dialect
@given(places=st.lists(st.integers(0, 10**5), max_size=60), line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_split_and_line_end_gives_the_same_result(name, places, line_end):
    stream = stream_of(name)
    result = relay(name, cut(stream.replace(b"\n", line_end), places))
    assert result == relay(name, [stream])
    assert [call.args["command"] for call in result[2].calls] == [f"echo {TEXT} 0", f"echo {TEXT} 1"]
    assert DIALECTS[name].content_of(result[2].messages).prose == [TEXT]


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
    frames = [frame.data or "[DONE]" for frame in sse.Parser().feed(stream_of(name))]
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
    round = Round("agent", "m", DIALECTS[name].splicer({}))
    round.splicer.begin()
    with contextlib.suppress(BrokenReply):
        reply = round.read_whole(stream, streaming=True)
        assert all(isinstance(call.name, str) and isinstance(call.args, dict) for call in reply.calls)


@given(
    data=st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"{}", b":", b"\xff", b"a"])),
    places=st.lists(st.integers(0, 99)),
)
def test_the_parser_gives_the_same_frames_for_any_bytes(data, places):
    whole, split = sse.Parser(), sse.Parser()
    pieces = [frame for chunk in cut(b"".join(data), places) for frame in split.feed(chunk)]
    assert pieces + split.finish() == whole.feed(b"".join(data)) + whole.finish()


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
    assert relay("chat", [whole])[2].calls == reply.calls


def test_arguments_that_are_not_json_are_marked_and_not_sent_back():
    round = Round("agent", "m", routes.CHAT.splicer({}))
    round.splicer.begin()
    reply = round.read_whole(
        b"".join(chunks(piece('{"command": "sudo', name="bash", id="x"))), streaming=True
    )
    assert reply.calls[0].is_malformed
    assert reply.messages[0]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_responses_call_named_only_by_the_last_event_is_held_too():
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "sudo ls"}'}
    stream = sse.frame({"type": "response.completed", "response": {"id": "r", "output": [call]}}).raw
    _, whole, reply = relay("responses", [stream], lambda calls: [None])
    assert len(reply.calls) == 1
    assert b"sudo" not in whole


@pytest.mark.parametrize("name", ["anthropic", "responses"])
def test_unknown_events_pass_through(name):
    novelty = b'event: novelty\ndata: {"type": "novelty", "depth": 3}\n\n'
    early, _, _ = relay(name, [novelty, stream_of(name)])
    assert sse.Parser().feed(early)[0].data["depth"] == 3


def events(*events):
    return [sse.frame(event, named=True).raw for event in events]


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
    with pytest.raises(BrokenReply):
        relay("anthropic", [start, stream_of("anthropic")])


def test_no_keepalive_comes_before_the_response_is_created():
    assert routes.RESPONSES.splicer({}).keepalive(emphatic=False) == b""


def test_a_failure_in_a_hidden_turn_names_the_response_that_the_agent_knows():
    splicer = routes.RESPONSES.splicer({})
    splicer.begin()
    Round("agent", "m", splicer).read_whole(b"".join(events(CREATED, COMPLETED)), streaming=True)
    splicer.begin()
    failed = {"type": "response.failed", "response": {"id": "other", "error": {"code": "busy"}}}
    with pytest.raises(ProviderError) as caught:
        splicer.feed(sse.frame(failed))
    assert sse.Parser().feed(caught.value.event)[0].data["response"] == {"id": "r", "error": {"code": "busy"}}


def test_a_chat_server_gets_back_only_what_requests_may_hold():
    deltas = {"reasoning": "Hm.", "channel": "analysis", "token_ids": [1]}, piece("", name="recall", id="x")
    (message,) = routes.CHAT.replayable({}, relay("chat", chunks(*deltas))[2].messages)
    assert message.keys() == {"role", "content", "reasoning", "tool_calls"}
    assert message["tool_calls"][0]["function"]["arguments"] == "{}"
