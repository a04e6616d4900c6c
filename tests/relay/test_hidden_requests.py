"""What only the provider sees: the headers, marks and texts of our own requests, and what we hold on to."""

import gc
import itertools

import httpx
import trio

from sidecar.features.base import Feature, Request
from sidecar.history import finding
from sidecar.history.rebuilding import History
from sidecar.relay import pipeline, to_agent
from support.provider import shell
from support.relay import TOKEN


async def test_the_agents_idempotency_key_goes_with_its_own_bytes_alone(stage, provider):
    provider.script(shell("sudo ls"), "Done.", "A title.")
    chat, aside = stage.chat(), stage.chat(tools=[])
    chat.headers = aside.headers = {"idempotency-key": "first"}
    await chat.say("Go.")
    await aside.say("Name this.")
    assert [request.headers.get("idempotency-key") for request in provider.requests] == [None, None, "first"]


async def test_a_hidden_turn_is_cached_to_its_end(stage, provider):
    provider.script(shell("sudo ls"), shell("sudo id"), "Done.")
    await stage.chat().say("Go.")
    assert ["cache_control" in each.body["messages"][-1]["content"][-1] for each in provider.requests] == [
        True
    ] * 3


async def test_a_side_call_is_redacted(stage, provider, monkeypatch):
    class Asking(Feature):
        name = "asking"

        async def answer(self, request):
            return await request.ask_model(f"You know {TOKEN}.", f"Is {TOKEN} valid?", cause="test")

    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, Asking])
    await stage.start()
    provider.script("Yes.")
    assert await stage.chat().say("Go.") == "Yes."
    (asked,) = provider.requests
    assert asked.content.count(b"[SECRET:") == 2 and TOKEN.encode() not in asked.content


async def test_only_the_recent_histories_stay_in_memory_and_the_others_come_back(
    stage, provider, monkeypatch
):
    def in_memory():
        gc.collect()
        return sum(isinstance(each, History) and each.model == model for each in gc.get_objects())

    model, provider.default = "a-model-of-this-test", "Done."
    provider.script(shell("sudo ls"))
    monkeypatch.setattr(finding, "MAX_RECENT", 3)
    chats = [stage.chat(model=model) for _ in range(8)]
    for number, chat in enumerate(chats):
        await chat.say(f"Task {number}.")
    assert in_memory() <= 3 + 1  # one may still be settling
    monkeypatch.setattr(finding, "MAX_RECENT_BYTES", 1)
    await chats[0].say("Again.")
    assert in_memory() <= 1 + 1
    assert "sudo ls" in provider.requests[-1]


async def test_a_held_stream_is_kept_alive_until_the_provider_has_stalled(autojump_clock):
    sent = []

    class Wire:
        """Stands in for both the connection and the splicer."""

        holding = has_begun = streams = True

        def keepalive(self, *, emphatic):
            return b"ping"

        async def write(self, data):
            sent.append(trio.current_time())

    agent = to_agent.ToAgent(Wire(), Wire())
    agent.open(httpx.Response(200))
    agent.heard()
    with trio.move_on_after(1000):
        await agent.keep_alive()
    assert max(later - earlier for earlier, later in itertools.pairwise([0, *sent])) <= 8
    assert 290 < sent[-1] <= 300


async def test_an_answered_request_is_freed_without_a_collection(stage, provider):
    """Each holds its whole body, and Python's collector seldom runs."""
    provider.default = shell("ls")
    chat = stage.chat(model="a-model-of-that-test")
    gc.disable()
    try:
        await chat.say("Go.")
        for number in range(10):
            await chat.answer(f"{number}.txt")
        held = [each for each in gc.get_objects() if isinstance(each, Request) and each.run is stage.run]
    finally:
        gc.enable()
    assert len(held) <= 3
