"""Through the relay, to a strict mock provider."""

import re

import pytest

from sidecar.ledger import prune
from support.provider import Call, shell
from support.relay import Stage, without_marks


@pytest.fixture
async def stage(nursery, provider, tmp_path):
    stage = Stage(nursery, provider, tmp_path)
    await stage.start()
    return stage


async def play(stage, steps, chat=None):
    """Each step is a command and its output. Returns the chat, which owes an answer to a last call."""
    if chat is None:
        chat = stage.chat()
        stage.provider.script(shell("true"))
        await chat.say("Fix the build.")
    for command, output in steps:
        stage.provider.script(shell(command))
        await chat.answer("ok")
        stage.provider.script(shell("true"))
        await chat.answer(output)
    return chat


def idle(count):
    return [("true", "ok")] * count


def texts(request):
    return [result.text for result in request.results]


def marked(request):
    messages = request.body["messages"]
    return [at - len(messages) for at, each in enumerate(messages) if "cache_control" in each["content"][-1]]


async def test_a_log_that_was_shown_once_stays_a_stub_after_pruning_and_a_restart(stage, provider, log):
    chat = await play(stage, [*idle(5), ("make", log(100))])
    assert (texts(provider.requests[-1])[-1], marked(provider.requests[-1])) == (log(100), [-2])
    await play(stage, idle(1), chat)
    before = provider.requests[-1]
    assert "old log" in texts(before)[-3]

    prune.carry_out(stage.run.ledger, prune.plan(stage.run.ledger, days=0, megabytes=0))
    await stage.start()
    await play(stage, idle(1), chat)
    sent = without_marks(before.body["messages"])
    assert without_marks(provider.requests[-1].body["messages"])[: len(sent)] == sent


async def test_a_fork_does_not_point_at_what_another_has_stubbed(stage, provider, source):
    code = source("one", 300)
    chat = await play(stage, [*idle(5), ("cat a.py", code)])
    fork = await play(stage, [("cat ./a.py", code)], chat.fork())
    assert "as in a.py above" in texts(provider.requests[-1])[-1]

    await play(stage, [("cat a.py", code), ("git commit -m x", "done"), *idle(5)], chat)
    assert "outline only" in texts(provider.requests[-1])[11]

    await play(stage, idle(1), fork)
    assert code in texts(provider.requests[-1])


async def test_a_reference_is_undone_when_the_agent_trims_its_source(stage, provider, source):
    code = source("one", 30)
    chat = await play(stage, [("cat a.py", code), ("cat a.py", code)])
    chat.messages[4]["content"][0]["content"] = "[Old tool result content cleared]"
    await play(stage, idle(1), chat)
    assert texts(provider.requests[-1])[1:4] == ["[Old tool result content cleared]", "ok", code]


async def test_our_own_summary_replaces_the_history_and_the_rest_can_be_recalled(stage, provider, source):
    await stage.start(compact="on", compact_percent="1")
    todos = [{"content": "check the parser", "status": "pending"}]
    chat = await play(stage, [("cat a.py", source("one", 600))])
    chat.fields["tools"] = [*chat.fields["tools"], {"name": "todo_write", "input_schema": {"type": "object"}}]
    provider.script(Call("todo_write", {"todos": todos}))
    await chat.answer("ok")

    def recall(request):
        archive_id = re.search(r'sidecar_recall\(id="(\d+)"', request.user_texts[0])[1]
        return Call("sidecar_recall", {"id": archive_id, "grep": "def one_321"})

    provider.script("We read a.py.", recall, "Done.")
    assert await chat.answer("ok") == "Done."
    last = provider.requests[-1]
    assert "We read a.py." in last.user_texts[0]
    assert "check the parser" in last.user_texts[0]
    assert "def one_321(value):" in last.results[-1].text
    assert "def one_5(" not in last
    assert provider.refused == []
