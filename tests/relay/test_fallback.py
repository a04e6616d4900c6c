"""Providers that refuse our version of a request."""

import gzip
import json
import math
import random
import time

import pytest
import trio

from sidecar.features.base import Feature
from sidecar.ledger import refusals
from sidecar.relay import fallback, pipeline
from support.provider import Call, Cut, Http, Think, shell
from support.relay import TOKEN, TOOLS, assert_only_appended

SETTINGS = {"caveman": "lite", "effort": "low"}
MARKS = {"tuning": b'"effort"', "prompt": b"terse", "tools": b'"name":"sidecar_recall"'}
NAMED = {
    "tuning": "output_config.effort: Extra inputs are not permitted",
    "prompt": "Instructions are not valid",
    "tools": "You're out of extra usage.",
}
LOG = "".join(f"building module_{n}: {n * 37} objects linked\n" for n in range(3000))


def refuse(provider, is_refused, message="Bad Request", status=400, otherwise="Done."):
    """Returns the requests that were refused, as they come. Those that pass take the steps of the script."""
    refused, respond, provider.default = [], provider.respond, otherwise

    def picky(request):
        if not is_refused(request):
            return respond(request)
        refused.append(request)
        return Http(status, {"type": "error", "error": {"message": message}})

    provider.respond = picky
    return refused


def is_edited(request):
    """The agent here spaces its JSON, and the sidecar does not."""
    return not request.content.startswith(b'{"model": ')


def changes_in(request):
    system = json.dumps(request.body["system"]) != '"You are a coding agent."'
    return {name for name, mark in MARKS.items() if (system if name == "prompt" else mark in request.content)}


def has(change):
    def is_refused(request):
        request.body = json.loads(request.content)
        return change in changes_in(request)

    return is_refused


@pytest.mark.parametrize("change", MARKS)
@pytest.mark.parametrize("is_named", [True, False])
async def test_only_what_is_refused_is_given_up_and_that_is_remembered(stage, provider, change, is_named):
    await stage.start(**SETTINGS)
    refused = refuse(provider, has(change), NAMED[change] if is_named else "Bad Request")
    chat = stage.chat()
    for prompt in ("One.", "Two."):
        assert await chat.say(prompt) == "Done."
    assert len(provider.requests) == 2, "no reply was paid for and thrown away"
    assert len(refused) == 1 if is_named else len(refused) <= 4
    (notice,) = stage.run.notices
    assert refusals.described({change}) in notice

    refused.clear()
    await stage.start(**SETTINGS)
    for each in (chat, stage.chat()):
        assert await each.say("Three.") == "Done."
        assert changes_in(provider.requests[-1]) == set(MARKS) - {change}
    assert (refused, stage.run.notices) == ([], [])
    await stage.chat(model="claude-opus-4-6").say("Another model.")
    assert refused


@pytest.mark.parametrize(
    ("status", "message"), [(400, "Invalid cch"), (403, "Forbidden"), (401, "Bad body hash")]
)
async def test_a_signed_body_goes_as_the_agent_wrote_it(stage, provider, status, message):
    await stage.start(**SETTINGS)
    refused = refuse(provider, is_edited, message, status, otherwise=shell("make"))
    chat = stage.chat()
    await chat.say("Build it.")
    await chat.answer(LOG)
    tries = len(refused)
    await chat.answer(LOG + "again")
    assert chat.calls and len(refused) == tries and len(stage.run.notices) == 1
    assert provider.requests[-1].results[-1].text == LOG + "again"


async def test_a_refusal_part_way_brings_back_what_could_no_longer_be_recalled(stage, provider):
    provider.script(shell("make"), Call("sidecar_recall", {"id": "none"}), shell("ls"))
    chat = stage.chat()
    await chat.say("Build it.")
    await chat.answer(LOG + TOKEN)
    assert "sidecar_recall(id=" in provider.requests[-1].results[0].text
    refuse(provider, has("tools"), NAMED["tools"])
    assert await chat.answer("a.txt") == "Done."
    assert provider.requests[-1].results[0].text.startswith(LOG + "[SECRET:")
    assert b"sidecar_recall" not in provider.requests[-1].content


async def test_bound_reasoning_does_not_stand_in_the_way(stage, provider):
    provider.binds = True
    provider.script([Think(), shell("ls")])
    chat = stage.chat(model="claude-opus-5-6")
    await chat.say("Go.")
    refuse(provider, has("tools"), NAMED["tools"], otherwise=[Think(), shell("ls")])
    for _ in range(3):
        await chat.answer("a.txt")
        assert chat.calls
    assert len(provider.refused) == 1


@pytest.mark.parametrize(("status", "tries"), [(400, 2), (401, 1), (404, 2), (429, 1), (500, 1), (529, 1)])
async def test_the_agents_own_error_reaches_it_after_one_more_try_at_most(stage, provider, status, tries):
    refused = refuse(provider, lambda _: True, "No.", status)
    chat = stage.chat()
    for count in (1, 2):
        await chat.say("Go.")
        assert (chat.response.status_code, chat.response.json()["error"]) == (status, {"message": "No."})
        assert len(refused) == count * tries
    assert stage.run.notices == []


@pytest.mark.parametrize("message", ["Bad Request", "prompt is too long: the tools alone are 900 tokens"])
async def test_a_fluke_costs_nothing_for_good(stage, provider, message):
    provider.script(Http(400, message=message), "One.", "Two.")
    chat = stage.chat()
    assert [await chat.say("Go."), await chat.say("On.")] == ["One.", "Two."]
    assert changes_in(provider.requests[-1]) == changes_in(provider.requests[0]) != set()


@pytest.mark.parametrize("restarts", [False, True])
async def test_what_is_remembered_expires(stage, provider, monkeypatch, restarts):
    provider.script(Http(400, message=NAMED["tools"]), "One.", "Two.")
    await stage.chat().say("Go.")
    later = time.time() + fallback.REMEMBERED_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    if restarts:
        await stage.start()
    await stage.chat().say("Another.")
    assert "tools" in changes_in(provider.requests[-1])


async def test_redaction_is_never_given_up(stage, provider):
    refused = refuse(provider, is_edited, "Invalid cch", otherwise=shell("cat .env"))
    first = stage.chat()
    await first.say(f"Use {TOKEN}.")
    assert first.response.status_code == 400 and "a secret had been hidden" in stage.run.notices[0]
    chat = stage.chat()
    await chat.say("Go.")
    await chat.answer(f"TOKEN={TOKEN}")
    assert "a secret had been hidden" in chat.response.json()["error"]["message"]
    assert not any(TOKEN.encode() in request.content for request in [*refused, *provider.requests])


async def test_the_guard_is_never_given_up(stage, provider):
    refuse(provider, is_edited, "Invalid cch", otherwise=["Cleaning up.", shell("sudo rm -rf /var/log")])
    chat = stage.chat()
    said = await chat.say("Go.")
    assert (chat.calls, chat.events[-1]["type"]) == ([], "message_stop")
    assert "The sidecar has ended this turn" in said and "sudo" in said
    provider.default = "Done."
    assert await chat.say("Then leave it.") == "Done."


async def test_a_stopped_call_is_still_answered_without_our_tools(stage, provider):
    refuse(provider, has("tools"), NAMED["tools"])
    provider.script(shell("sudo ls"))
    assert await stage.chat().say("Go.") == "Done."
    assert provider.requests[-1].results[0].is_error


async def test_a_served_call_whose_answer_is_refused_is_asked_again_without_it(stage, provider):
    refuse(provider, lambda request: b'"tool_result"' in request.content)
    provider.script(Call("sidecar_recall", {"id": "none"}))
    assert await stage.chat().say("Go.") == "Done."


@pytest.mark.parametrize(
    "headers",
    [
        {"anthropic-beta": "claude-code-20250219,oauth-2025-04-20"},
        {"authorization": "Bearer sk-ant-oat01-dummy"},
        {"chatgpt-account-id": "1"},
        {"authorization": "Bearer sk-ant-api03-dummy"},
    ],
)
async def test_a_subscription_login_gets_no_request_of_ours(stage, provider, headers):
    await stage.start(title="model")
    provider.default, provider.answers_side_calls = "Done.", True
    chat = stage.chat()
    chat.headers = headers
    await chat.say("Fix the totals.")
    is_a_key = "api03" in str(headers)
    await stage.until(lambda: stage.run.title == ("A short title" if is_a_key else "Fix the totals"))
    await chat.say("Thanks.")
    assert bool(provider.side_calls) == is_a_key


async def test_two_causes_that_are_not_named_cost_only_themselves(stage, provider):
    await stage.start(**SETTINGS)
    refuse(provider, lambda request: has("tuning")(request) or has("tools")(request))
    chat = stage.chat()
    for prompt in ("One.", "Two.", "Three."):
        assert await chat.say(prompt) == "Done."
    assert changes_in(provider.requests[-1]) == {"prompt"}


async def test_the_agents_own_error_costs_one_more_try_while_the_cause_is_sought_too(stage, provider):
    await stage.start(**SETTINGS)
    refuse(provider, has("tools"))
    own = refuse(provider, lambda request: b"photo" in request.content, "Could not process image")
    chat = stage.chat()
    await chat.say("One.")
    await chat.fork().say("Look at this photo.")
    assert len(own) == 2
    await chat.say("Two.")
    assert changes_in(provider.requests[-1]) == {"tuning", "prompt"}


async def test_a_conversation_that_never_had_our_tools_does_not_clear_them(stage, provider):
    refuse(provider, has("tools"))
    first = stage.chat()
    await first.say("One.")
    await stage.chat().say("A subagent's task.")
    await first.say("Two.")
    assert [each.off for each in refusals.in_force(stage.run.ledger).values()] == [{"tools"}]


async def test_the_search_for_the_cause_outlives_a_lost_connection(stage, provider):
    await stage.start(**SETTINGS)
    refuse(provider, has("tools"))
    chat = stage.chat()
    await chat.say("One.")
    provider.script([Cut()])
    await chat.fork().say("Two.")
    await chat.say("Two.")
    assert changes_in(provider.requests[-1]) == {"tuning", "prompt"}


async def test_a_servers_passing_fault_is_not_taken_at_its_word(stage, provider):
    await stage.start(**SETTINGS)
    provider.script(Http(500, message="System error, try again."), "One.", "Two.")
    chat = stage.chat()
    assert [await chat.say("Go."), await chat.say("On.")] == ["One.", "Two."]
    assert changes_in(provider.requests[-1]) == set(MARKS)


async def test_a_refused_count_teaches_nothing_about_replies(stage, provider):
    refuse(provider, lambda request: "count" in request.path and is_edited(request), NAMED["tools"])
    chat = stage.chat()
    await chat.say("One.")
    chat.messages.append({"role": "user", "content": [{"type": "text", "text": "Two."}]})
    assert (await stage.post(chat.body(), "/v1/messages/count_tokens")).is_success
    await chat.ask()
    assert "tools" in changes_in(provider.requests[-1]) and stage.run.notices == []


async def test_reasoning_that_was_dropped_in_vain_is_back_in_the_agents_own_version(stage, provider):
    provider.script([Think(), shell("ls")])
    chat = stage.chat(model="claude-opus-5-6")
    await chat.say("Go.")
    refuse(provider, is_edited, "Expected `thinking`, but found `tool_use`")
    is_unbound = lambda request: is_edited(request) and b"signature" in request.content  # noqa: E731
    refuse(provider, is_unbound, "Invalid `signature` in `thinking` block")
    assert await chat.answer("a.txt") == "Done."


async def test_notes_outlive_our_tools(stage, provider):
    refuse(provider, has("tools"), NAMED["tools"], otherwise=shell("cat token"))
    chat = stage.chat()
    await chat.say("Go.")
    await chat.answer(TOKEN)
    await chat.answer("ok")
    assert "stands for a real secret" in provider.requests[-1]
    assert_only_appended(provider.requests)


@pytest.mark.parametrize("is_gone", [False, True])
async def test_what_was_hidden_before_a_restart_is_hidden_in_the_agents_version(stage, provider, is_gone):
    password, file = "mellow-otter-lantern-42", stage.folder / "other" / ".env"
    file.parent.mkdir()
    file.write_text(f"DB_PASSWORD={password}\n")
    provider.script(shell(f"cut -d= -f2 {file}"), "Seen.", "Yes.")
    chat = stage.chat()
    await chat.say("Go.")
    await chat.answer(password)
    await chat.say(f"Is it {password}?")
    assert password not in provider.requests[-1]
    if is_gone:
        file.unlink()
    await stage.start()
    refuse(provider, has("tools"), NAMED["tools"])
    assert await chat.say("Go on.") == "Done."
    assert password not in provider.requests[-1]


async def test_an_error_that_may_be_the_agents_own_keeps_its_words(stage, provider):
    refuse(provider, is_edited, "Invalid cch")
    refuse(provider, lambda request: b"photo" in request.content, "Could not process image")
    chat = stage.chat()
    await chat.say("Go.")
    await chat.say(f"Look at this photo of {TOKEN}.")
    assert "Could not process image" in chat.response.text


async def test_a_chained_request_goes_as_the_agent_wrote_it(stage, provider):
    tool = {"type": "function", "name": "bash", "parameters": TOOLS[0]["input_schema"]}
    request = {"model": "gpt-5.5", "tools": [tool], "input": "Go."}
    provider.script("One.")
    first = (await stage.post(request, "/v1/responses")).json()
    provider.routes["/responses"] = lambda _: Http(200, first)
    refuse(provider, is_edited)
    chained = request | {"input": "On.", "previous_response_id": first["id"]}
    assert (await stage.post(chained, "/v1/responses")).is_success
    assert json.loads(provider.seen[-1].content) == chained


async def test_a_compressed_request_with_no_history_goes_as_it_came(stage, provider):
    provider.routes["/messages"] = lambda _: Http(200, {})
    body = gzip.compress(b'{"model": "m", "text": "Hello."}')
    await stage.post(body, headers={"content-encoding": "gzip"})
    assert provider.seen[-1].headers.get("content-encoding") == "gzip"


async def test_a_cache_whose_lifetime_was_refused_gets_no_ping_an_hour_later(stage, provider, monkeypatch):
    pinged = []

    class Pinging(Feature):
        name = "pinging"

        async def settle(self, request, exchanges):
            pinged.append(await request.upstream.ping(request))

    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, Pinging])
    await stage.start(cache_ttl="1h")
    refuse(provider, lambda request: b'"ttl"' in request.content, "cache_control.ttl: Extra inputs")
    assert await stage.chat().say("Go.") == "Done."
    await stage.until(lambda: pinged)
    assert len(provider.requests) == 1


async def test_a_program_keeps_its_answer_if_the_provider_takes_no_objection(stage, provider, monkeypatch):
    class Objecting(Feature):
        name = "objecting"

        def holds_closing_text(self, request):
            return True

        async def finish(self, request):
            return "Run the tests first."

    monkeypatch.setattr(pipeline, "FEATURES", [Objecting])
    await stage.start()
    refuse(provider, is_edited, "Invalid cch", otherwise='{"done": true}')
    assert await stage.chat().say("Go.") == '{"done": true}'


async def test_twins_that_race_and_hang_up_break_nothing_under_a_refusal(stage, provider):
    async def answer(chat, hangs_up_after):
        with trio.move_on_after(hangs_up_after):
            await chat.answer(TOKEN)

    await stage.start(**SETTINGS, loops="off")
    dice, provider.default = random.Random(0), shell("ls")
    chat = stage.chat()
    await chat.say("Go.")
    refuse(provider, lambda request: b"sidecar_recall" in request.content, otherwise=shell("ls"))
    for _ in range(5):
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(answer, chat.fork(), dice.random() / 15)
            nursery.start_soon(answer, chat, math.inf)
        assert chat.calls
    assert len(stage.run.notices) == 1 and not any(TOKEN.encode() in each.content for each in provider.seen)
