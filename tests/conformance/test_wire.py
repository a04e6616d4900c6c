"""What must pass through unharmed: streams, reasoning, images, encodings, counts and errors."""

import threading

import pytest

from support.clients import CLIENTS, PNG, Anthropic, Responses
from support.provider import Call, Http, Reply, Stall, Think, shell, write
from support.scenes import assert_history_only_grows, long_log, made_up_key
from support.server import CODECS

KEY = made_up_key()
UNUSUAL = "żółć 日本 🙂"


def test_a_request_that_nothing_changes_arrives_byte_for_byte(client, model):
    client.tools = {}
    model.script("Hello.")
    client.say(UNUSUAL)
    assert model.requests[0].raw == client.sent[0]
    assert "proxy-authorization" not in model.requests[0].headers


@pytest.mark.parametrize("client", [(kind, True) for kind in CLIENTS], indirect=True)
def test_text_arrives_before_the_reply_ends(client, model):
    heard = threading.Event()
    client.on_text = lambda text: text and heard.set()
    model.script(["First", Stall(heard), " and last."])
    assert client.say("Count").text == "First and last."


def test_a_reply_may_come_one_byte_at_a_time(client, model):
    model.script(Reply([UNUSUAL, write("a.txt", UNUSUAL)], trickle=True))
    turn = client.say("Write it")
    assert (turn.text, turn.calls) == (UNUSUAL, [Call("write", {"path": "a.txt", "content": UNUSUAL})])


def test_parallel_calls_keep_their_order_and_results(client, model):
    commands = ["ls a", "ls b", "ls c"]
    model.script([shell(command) for command in commands], "Listed.")
    assert [call.arguments["command"] for call in client.say("List them").calls] == commands
    client.answer("1", "2", "3")
    assert [result.text for result in model.requests[1].results] == ["1", "2", "3"]


def test_signed_reasoning_goes_back_untouched_around_a_hidden_turn(client, model):
    thoughts = [Think(UNUSUAL), *([Think("", redacted=True)] if isinstance(client, Anthropic) else [])]
    model.script(
        [*thoughts, shell("sudo id")],
        [Think("Second."), shell("./build")],
        [Think("Third."), "Built."],
        "Yes.",
    )
    client.say("Build it")
    client.answer(long_log())
    client.say("Sure?")
    # The provider has checked each signature, and on Anthropic all that came before it.
    assert "".join(thought.text for thought in model.requests[-1].thoughts) == f"{UNUSUAL}Second.Third."
    assert_history_only_grows(model.requests)


def test_images_survive_edits_to_the_text_beside_them(client, model):
    model.script(shell("./screenshot"), "Seen.")
    client.say(f"Look. STRIPE_KEY={KEY}", image=True)
    client.answer(long_log(), image=True)
    last = model.requests[-1]
    assert [image.data.endswith(PNG[-12:]) for image in last.images] == [True, True]
    assert last.images[0] == model.requests[0].images[0]
    assert KEY not in last
    assert len(last.results[0].text) < 6 * 1024


def test_compressed_bodies_are_read_both_ways(client, model):
    for encoding in CODECS:
        client.encoding = encoding
        model.script(Reply([shell("sudo id")], encoding=encoding), Reply([encoding], encoding=encoding))
        assert client.say(f"STRIPE_KEY={KEY}").text == encoding
    assert not any(KEY in request for request in model.requests)


def test_the_client_is_told_the_size_of_the_last_prompt(client, model):
    model.script(Reply([shell("sudo id")], input_tokens=1000), Reply(["No."], input_tokens=1100))
    assert client.say("Be root").input_tokens == 1100


@pytest.mark.parametrize(
    "client", [(kind, True) for kind in CLIENTS if hasattr(kind, "count")], indirect=True
)
def test_a_count_is_of_what_would_be_sent(client, model):
    model.script([Think(), shell("./build")], [Think(), "Built."])
    client.say(f"Build it. STRIPE_KEY={KEY}")
    client.answer(long_log())
    client.history.pop()
    if isinstance(client, Responses):
        client.history.pop()
    tokens = client.count()
    (counted,) = model.counts
    assert tokens == len(counted.content) // 4
    assert KEY not in counted
    assert counted.results == model.requests[-1].results


@pytest.mark.parametrize("status", [401, 429, 529])
def test_an_error_passes_through_once_and_a_retry_works(client, model, status):
    headers = {"retry-after": "120", "anthropic-ratelimit-requests-remaining": "0"}
    model.script(
        [Think(), shell("sudo id")], shell("ls"), Http(status, headers=headers, message="Try later"), "Fine."
    )
    client.say("List")
    with pytest.raises(client.error, match="Try later") as raised:
        client.answer("a b")
    assert raised.value.response.status_code == status
    assert headers.items() <= raised.value.response.headers.items()
    assert len(model.requests) == 3
    assert client.ask().text == "Fine."
    assert model.requests[3].raw == model.requests[2].raw


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("kind", "field", "code"),
    [
        (Anthropic, {"thread": {"type": "create"}}, "thread_unsupported_request"),
        (Responses, {"previous_response_id": "resp_1"}, "previous_response_not_found"),
    ],
)
def test_a_stateful_request_is_asked_for_its_whole_history(stage, model, kind, field, code, stream):
    client = kind(stage.env, stream)
    client.extra = field
    with pytest.raises(
        client.error,
    ) as raised:
        client.say("Go on")
    assert code in raised.value.response.text
    assert model.seen == []


def test_a_websocket_is_refused_at_once(stage, model):
    upgrade = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    response = Responses(stage.env, stream=True).http.get(
        "https://api.openai.com/v1/responses", headers=upgrade
    )
    assert (response.status_code, model.seen) == (426, [])
