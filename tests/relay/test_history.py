"""What the provider has seen never changes by accident, and conversations never mix."""

import json

import pytest
import trio

from sidecar.conversation import View
from sidecar.features.base import Feature
from sidecar.relay import pipeline
from support.provider import Call, Http, Think, shell
from support.relay import TOOLS, assert_only_appended, without_marks

BINDING = "claude-opus-5-6"
LOG = "".join(f"step {number}: compiled unit_{number * 7919}\n" for number in range(2000))
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"


def bash(command, id):
    return Call("bash", {"command": command}, id)


def commands(request):
    return [call.arguments["command"] for call in request.calls]


async def test_with_features_off_the_bytes_are_the_agents_own(stage, provider):
    await stage.start(shrink="off", secrets="off", mode="off", memory="off", gate="off")
    body = '{ "messages":[{"content":"caf\\u00e9","role":"user"}],"temperature":1.0,  "model":"m",'
    body = (body + f'"max_tokens":9,"tools":{json.dumps(TOOLS)}}}').encode()
    provider.script("Yes.")
    await stage.post(body)
    assert provider.requests[0].raw == body


@pytest.mark.parametrize(
    "later", [{}, {"caveman": "ultra"}, {"shrink": "off", "secrets": "off", "mode": "off"}]
)
async def test_a_restart_changes_nothing_that_was_sent(stage, provider, later):
    provider.binds = True
    await stage.start(caveman="full")
    chat = stage.chat(model=BINDING)
    provider.script(
        [Think(), shell("sudo make")], [Think(), shell("make")], [Think(), shell("ls")], "Done.", "Yes."
    )
    await chat.say(f"Build it with {TOKEN}.")
    await chat.answer(LOG)
    await stage.start(**later)
    await chat.answer("a.txt")
    assert await chat.say("Really?") == "Yes."
    assert provider.refused == []
    assert_only_appended(provider.requests)
    assert TOKEN not in provider.requests[-1]
    assert len(provider.requests[-1].results[1].text) < 6000


@pytest.mark.parametrize("restart", [False, True])
async def test_twins_with_counted_ids_keep_their_own_hidden_turns(stage, provider, restart):
    chats = {name: stage.chat() for name in ("one", "two")}
    for name, chat in chats.items():
        provider.script(bash(f"sudo {name}", "call_0"), bash("ls", "call_0"), bash("pwd", "call_0"))
        await chat.say("Go.")
        await chat.answer(f"{name}.txt")
    if restart:
        await stage.start()
    for name, chat in chats.items():
        provider.script("Done.")
        await chat.answer("/")
        assert commands(provider.requests[-1]) == [f"sudo {name}", "ls", "pwd"]


async def test_a_strangers_call_with_the_same_id_is_not_taken_for_ours(stage, provider):
    provider.script(bash("sudo ls", "call_0"), bash("ls", "call_0"), "Done.")
    await stage.chat().say("Go.")
    stranger = stage.chat()
    stranger.calls = [{"type": "tool_use", "id": "call_0", "name": "bash", "input": {"command": "date"}}]
    stranger.messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": stranger.calls}]
    await stranger.answer("Monday")
    assert commands(provider.requests[-1]) == ["date"]


async def test_the_same_opening_starts_again_under_todays_settings(stage, provider):
    provider.default = "Hello."
    await stage.start(caveman="full")
    await stage.chat().say("Hi.")
    await stage.start()
    chat = stage.chat()
    await chat.say("Hi.")
    await chat.say("And?")
    first, *others = (request.system for request in provider.requests)
    assert first != others[0] == others[1] == "You are a coding agent."


async def test_forks_share_the_past_and_nothing_later(stage, provider):
    chat = stage.chat()
    provider.script(shell("sudo past"), "Ready.", shell("sudo left"), "OK.", "OK.")
    await chat.say("Go.")
    other = chat.fork()
    await chat.say("Left.")
    await other.say("Right.")
    provider.default = "Done."
    await chat.say("More.")
    await other.say("More.")
    assert [commands(request) for request in provider.requests[-2:]] == [
        ["sudo past", "sudo left"],
        ["sudo past"],
    ]


async def test_parallel_conversations_never_mix(stage, provider):
    def step(request):
        name = request.user_texts[0]
        return bash(f"sudo {name}", "call_0") if not request.calls else bash("ls", "call_0")

    async def talk(name):
        chat = stage.chat()
        await chat.say(name)
        await chat.answer("x")

    provider.default = step
    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(talk, f"task{number}")
    last = [request for request in provider.requests if len(request.calls) == 2]
    assert sorted(commands(r)[0] for r in last) == [f"sudo task{number}" for number in range(8)]
    assert all(commands(request)[0] == f"sudo {request.user_texts[0]}" for request in last)


async def test_an_agent_may_trim_results_tidy_arguments_and_drop_reasoning(stage, provider):
    chat = stage.chat()
    provider.script(
        shell("sudo ls"), [Think(), bash("cd . && ls", "toolu_01Xq7bK9mZr4TfWc")], shell("pwd"), "Done."
    )
    await chat.say("Go.")
    await chat.answer("many files")
    chat.messages[1]["content"] = [chat.messages[1]["content"][1] | {"input": {"command": "ls"}}]
    chat.messages[2]["content"][0]["content"] = "[cleared]"
    await chat.answer("/")
    last = provider.requests[-1]
    assert commands(last) == ["sudo ls", "cd . && ls", "pwd"]
    assert (last.results[1].text, last.thoughts) == ("[cleared]", [])


async def test_turns_kept_by_an_agents_compaction_keep_their_record(stage, provider):
    chat = stage.chat()
    provider.script(shell("date"), shell("sudo ls"), bash("ls", "toolu_01Xq7bK9mZr4TfWc"), "Done.")
    await chat.say("Go.")
    await chat.answer("Monday")
    chat.messages[:3] = [{"role": "user", "content": "Summary: it is Monday."}]
    await chat.answer("a.txt")
    assert commands(provider.requests[-1]) == ["sudo ls", "ls"]


async def test_a_bound_conversation_first_seen_part_way_is_only_redacted(stage, provider):
    provider.binds = True
    await stage.start(shrink="off", secrets="off", mode="off", memory="off", gate="off")
    chat = stage.chat(model=BINDING)
    provider.script([Think(), shell("make")], [Think(), shell("make")], "Done.")
    await chat.say("Go.")
    await chat.answer(LOG)
    stage.ledger_path = stage.folder / "another.db"
    await stage.start(caveman="full")
    await chat.answer(f"{LOG[:20000]}\nusing {TOKEN}")
    assert provider.refused == []
    assert_only_appended(provider.requests)
    assert TOKEN not in provider.requests[-1]
    assert "sidecar_recall" not in provider.requests[-1]


async def test_switching_redaction_on_outranks_the_old_history(stage, provider):
    await stage.start(secrets="off")
    chat = stage.chat()
    provider.script(shell("cat token"), "Seen.", "Yes.")
    await chat.say("Go.")
    await chat.answer(TOKEN)
    stage.run.overrides["secrets"] = "on"
    await chat.say("Again.")
    assert [TOKEN in request for request in provider.requests] == [False, True, False]


async def test_a_retry_sends_the_same_history(stage, provider):
    chat = stage.chat()
    provider.script(shell("make"), Http(529), "Done.")
    await chat.say("Go.")
    await chat.answer(LOG)
    assert chat.response.status_code == 529
    await chat.ask()
    assert provider.requests[1].body == provider.requests[2].body


async def test_a_first_request_that_is_tried_again_is_the_same_but_a_twin_is_not(stage, provider):
    await stage.start(scratch="on")
    chat = stage.chat()
    provider.script(Http(529), Http(529), "Hello.", "Hello.")
    await chat.say("Hi.")
    await chat.ask()
    await stage.start(scratch="on")
    await chat.ask()
    await stage.chat().say("Hi.")
    first, *others = (request.body for request in provider.requests)
    assert [body == first for body in others] == [True, True, False]


async def test_a_refused_history_is_recovered_once_and_remembered(stage, provider):
    provider.binds = True
    chat = stage.chat(model=BINDING)
    provider.script([Think("Old."), shell("ls")], [Think("New."), shell("pwd")], [Think("Last."), "Done."])
    await chat.say("Go.")
    chat.fields["system"] = "Another prompt."
    await chat.answer("a.txt")
    await stage.start()
    assert await chat.answer("/") == "Done."
    assert len(provider.refused) == 1
    assert [thought.text for thought in provider.requests[-1].thoughts] == ["New."]
    assert stage.run.ledger.query("SELECT count(*) FROM audit WHERE kind = 'recovered'") == [(1,)]


async def test_a_refusal_that_recovery_does_not_cure_reaches_the_agent(stage, provider):
    provider.default = Http(400, message="The block is bound to a different conversation.")
    chat = stage.chat(model=BINDING)
    await chat.say("Go.")
    assert (chat.response.status_code, len(provider.requests)) == (400, 2)


async def test_half_an_emoji_and_unknown_fields_survive_an_edit(stage, provider):
    chat = stage.chat(novelty={"depth": [1.5, None]})
    provider.script(shell("sudo ls"), shell("ls"), "Done.")
    await chat.say("cut \ud83d")
    await chat.answer(f"cut \ud83d {TOKEN}")
    last = provider.requests[-1]
    assert last.user_texts[0] == "cut \ud83d"
    assert last.results[-1].text.startswith("cut \ud83d [SECRET:")
    assert last.body["novelty"] == {"depth": [1.5, None]}


async def test_the_overlay_comes_after_the_agents_blocks(stage, provider):
    await stage.start(ponytail="full")
    system = [{"type": "text", "text": text} for text in ("billing", "identity", "rules")]
    system[-1]["cache_control"] = {"type": "ephemeral"}
    provider.script("Hello.")
    await stage.chat(system=system).say("Hi.")
    sent = provider.requests[0].body["system"]
    assert (sent[:3], len(sent)) == (system, 4)


async def test_a_summary_request_gets_the_recorded_history_and_nothing_else(stage, provider):
    await stage.start(caveman="full")
    chat = stage.chat()
    provider.script(shell("sudo ls"), "Done.", "A summary.")
    await chat.say("Go.")
    chat.fields |= {"tools": [], "system": "Sum up."}
    assert await chat.say("Now.") == "A summary."
    last = provider.requests[-1]
    assert (commands(last), last.system, last.tools) == (["sudo ls"], "Sum up.", {})
    assert without_marks(last.body["messages"][:3]) == without_marks(provider.requests[1].body["messages"])


async def test_a_response_id_is_turned_back_into_the_whole_history(stage, provider):
    tools = [{"type": "function", "name": "bash", "parameters": TOOLS[0]["input_schema"]}]
    request = {"model": "gpt-5.5", "tools": tools}
    provider.script(shell("sudo ls"), shell("ls"), "Done.")
    first = (await stage.post(request | {"input": "Go."}, "/v1/responses")).json()
    result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "a.txt"}
    await stage.post(request | {"input": [result], "previous_response_id": first["id"]}, "/v1/responses")
    last = provider.requests[-1]
    assert "previous_response_id" not in last.body
    assert (last.user_texts, commands(last)) == (["Go."], ["sudo ls", "ls"])


async def test_twins_in_every_byte_are_told_apart_by_their_sessions(stage, provider):
    async def ask(name):
        body = chats[name].body()
        chats[name].messages.append({"role": "assistant", "content": await reply_to(body, name)})

    async def reply_to(body, session):
        return (await stage.post(body, headers={"x-session-id": session})).json()["content"]

    chats = {name: stage.chat(stream=False) for name in ("one", "two")}
    for name, chat in chats.items():
        provider.script(bash(f"sudo {name}", "call_0"), bash("ls", "call_0"))
        chat.messages.append({"role": "user", "content": [{"type": "text", "text": "Go."}]})
        await ask(name)
    provider.default = bash("ls", "call_0")
    for name in ["one", "two"] * 3:
        result = {"type": "tool_result", "tool_use_id": "call_0", "content": "a.txt"}
        chats[name].messages.append({"role": "user", "content": [result]})
        await ask(name)
        assert commands(provider.requests[-1])[0] == f"sudo {name}"


async def test_a_twin_with_no_session_does_not_turn_into_its_elder(stage, provider):
    for name in ("one", "two"):
        chat = stage.chat()
        provider.script(bash(f"sudo {name}", "call_0"), *[bash("ls", "call_0")] * 4)
        await chat.say("Go.")
        for _ in range(3):
            await chat.answer("a.txt")
            assert commands(provider.requests[-1])[0] == f"sudo {name}"


async def test_a_reply_that_the_agent_respells_is_not_new_to_the_features(stage, provider, monkeypatch):
    counts = []

    class Seen(View):
        requests = 0

    class Counting(Feature):
        name = "counting"

        async def prepare(self, request):
            seen = request.conversation.view(Seen)
            seen.requests += 1
            counts.append(seen.requests)

    monkeypatch.setattr(pipeline, "FEATURES", [*pipeline.FEATURES, Counting])
    chat = stage.chat()
    provider.default = ["Writing. ", Call("write", {"path": "a.txt", "content": "one"})]
    await chat.say("Go.")
    for _ in range(4):
        text, call = chat.messages[-1]["content"]
        text["text"], call["input"] = text["text"].strip(), dict(sorted(call["input"].items()))
        await chat.answer("written")
    assert counts == [1, 2, 3, 4, 5]
