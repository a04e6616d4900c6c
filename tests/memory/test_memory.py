import re
import tempfile
from pathlib import Path

import pexpect
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from sidecar.conversation import Turn, Usage
from sidecar.features import memory
from sidecar.features.base import Exchange
from sidecar.ledger import archive
from sidecar.ledger.store import Ledger
from sidecar.prompts import without_private
from sidecar.services import engram as client
from standins.engram import Engram
from standins.server import DROP, HANG, LOSE_REPLY, Reply
from support.agents import Agent
from support.clients import Anthropic
from support.provider import Http, shell
from support.requests import make_request, make_run
from support.tasks import audited

SHOP = Path("/home/dev/shop")
SAVE, LOOK_UP = "/observations", "/observations/save-result"


@pytest.fixture
def engram(monkeypatch):
    monkeypatch.setattr(memory, "WAIT_SECONDS", 30)
    monkeypatch.setattr(client, "RESEND_PAUSE_SECONDS", 0)
    with Engram() as engram:
        yield engram


async def recall(env, *, ledger=None, project=SHOP, **fields):
    async with trio.open_nursery() as nursery:
        request = make_request(make_run(env, nursery=nursery, ledger=ledger), project=project, **fields)
        feature = memory.Memory(request.run)
        note = await feature.note(request)
        assert await feature.note(request) is None
    return note


async def compact(env, summary="We chose Postgres.", *, ledger=None, **fields):
    async with trio.open_nursery() as nursery:
        run = make_run(env, nursery=nursery, ledger=ledger)
        request = make_request(run, project=SHOP, purpose="compaction", session="s1", **fields)
        exchange = Exchange(Usage(), 200, {}, Turn("model", summary), "agent", "model", 0, 0, 0)
        await memory.Memory(run).settle(request, [exchange])
    return [entry["action"] for entry in audited(request, "memory")]


@pytest.mark.parametrize("old", [False, True])
async def test_recall_is_the_newest_five_of_this_project_within_its_size(engram, old):
    engram.old = old
    for number in range(9):
        engram.remember("shop", f"Note {number}", "x" * 900)
    engram.remember("other", "Foreign", "y")
    preface, *rows = (await recall(engram.env)).split("<memory>")
    assert "not a request" in preface
    assert [row.split("**")[1] for row in rows] == [f"Note {number}" for number in (8, 7, 6, 5, 4)]
    assert all("x" * (300 if old else 900) in row for row in rows)


@pytest.mark.parametrize("old", [False, True])
async def test_a_checklist_is_one_memory(engram, old):
    engram.old = old
    checklist = "Left to do:\n" + "".join(f"- [{mark}] **step {n}**\n" for n, mark in enumerate("x x  x "))
    engram.remember("shop", "Database", "Postgres")
    engram.remember("shop", "Plan", checklist)
    _, plan, database = (await recall(engram.env)).split("<memory>")
    assert checklist.strip() in plan and "Postgres" in database


async def test_long_memories_share_the_room_and_can_be_recalled_whole(engram):
    ledger, long = Ledger(None), "".join(f"decision {number}\n" for number in range(2000))
    for title, content in {"Old": long, "Short": "y" * 1000, "New": long + "the end"}.items():
        engram.remember("shop", title, content)
    note = await recall(engram.env, ledger=ledger, offered=frozenset({archive.RECALL}))
    assert "y" * 1000 in note and 6000 < len(note) < 6300
    newest, _ = re.findall(r'sidecar_recall\(id="(\d+)"', note)
    assert archive.get(ledger, newest).endswith(long + "the end")


@pytest.mark.parametrize(
    "fault",
    [
        Reply(404, {"code": "unknown_project"}),
        Reply(409, {"code": "ambiguous_project"}),
        Reply(401, {}),
        Reply(500, b"broken"),
        Reply(200, b"<html>"),
        Reply(200, b"null"),
        Reply(200, {"observations": 1}),
        DROP,
    ],
)
async def test_a_failed_or_empty_recall_adds_nothing(engram, fault):
    engram.faults["/observations/recent"] = [fault]
    assert await recall(engram.env) is None
    assert len(engram.seen("/observations/recent")) == 1


@pytest.mark.parametrize("faults", [[], [Reply(500, {})]])
async def test_the_folders_name_stands_in_for_an_unknown_project(engram, faults):
    engram.ambiguous, engram.faults["/project/current"] = True, faults
    engram.remember("shop", "Database", "Postgres")
    assert "Postgres" in await recall(engram.env)


async def test_the_token_is_sent(engram):
    engram.token = "open-sesame"
    assert not await client.is_up(engram.env)
    assert await client.is_up(engram.env | {"ENGRAM_HTTP_TOKEN": engram.token})


async def test_a_server_that_hangs_is_not_waited_for(engram, nursery, monkeypatch):
    engram.faults["/project/current"] = [HANG, HANG]
    monkeypatch.setattr(client, "READ_SECONDS", 3600)
    ledger = Ledger(None)
    for wait in (0.01, 3600):  # the second run does not wait at all
        monkeypatch.setattr(memory, "WAIT_SECONDS", wait)
        run = make_run(engram.env, nursery=nursery, ledger=ledger)
        assert await memory.Memory(run).note(make_request(run, project=SHOP)) is None


async def test_a_late_answer_goes_with_the_next_request(engram, nursery, monkeypatch):
    monkeypatch.setattr(memory, "WAIT_SECONDS", 0)
    engram.remember("shop", "Database", "Postgres")
    request = make_request(make_run(engram.env, nursery=nursery), project=SHOP)
    feature = memory.Memory(request.run)
    assert await feature.note(request) is None
    await request.conversation.view(memory._Recall).done.wait()
    assert "Postgres" in await feature.note(request)
    monkeypatch.setattr(memory, "WAIT_SECONDS", 30)  # it has answered, so it is waited for again
    assert "Postgres" in await feature.note(make_request(request.run, project=SHOP))


async def test_a_server_on_a_unix_socket():
    with tempfile.TemporaryDirectory() as folder, Engram().on_socket(f"{folder}/engram") as engram:
        engram.remember("shop", "Database", "Postgres")
        async with client.connect({"ENGRAM_SOCKET": f"{folder}/engram"}) as server:
            assert "Postgres" in (await server.recall("shop", 5))[0]


@pytest.mark.parametrize("fields", [{"settings": {"memory": "off"}}, {"is_subagent": True}])
async def test_nothing_is_contacted_when_it_is_off(engram, fields):
    await recall(engram.env, **fields)
    await compact(engram.env, **fields)
    assert not engram.requests


@pytest.mark.parametrize(
    ("faults", "posts", "writes", "action"),
    [
        ({}, 1, 1, "retained"),
        ({SAVE: [LOSE_REPLY]}, 1, 1, "retained"),
        ({SAVE: [DROP]}, 2, 1, "retained"),
        ({SAVE: [HANG]}, 2, 1, "retained"),
        ({SAVE: [Reply(201, b"garbled")]}, 2, 1, "retained"),
        ({SAVE: [Reply(201, {"id": 0})]}, 2, 1, "retained"),
        ({SAVE: [DROP, LOSE_REPLY]}, 2, 1, "retained"),
        ({SAVE: [DROP, DROP]}, 2, 0, "not confirmed"),
        ({SAVE: [DROP, Reply(409, {})]}, 2, 0, "not confirmed"),
        ({SAVE: [DROP, Reply(410, {})]}, 2, 0, "not confirmed"),
        ({SAVE: [LOSE_REPLY], LOOK_UP: [Reply(500, {})]}, 1, 1, "not confirmed"),
        ({SAVE: [LOSE_REPLY], LOOK_UP: [Reply(410, {})]}, 1, 1, "not confirmed"),
        ({SAVE: [LOSE_REPLY], LOOK_UP: [DROP]}, 1, 1, "not confirmed"),
        *(({SAVE: [Reply(status, {})]}, 1, 0, "not confirmed") for status in (400, 401, 404, 409, 410, 500)),
        ({SAVE: [Reply(409, {"code": "project_ownership_required"})]}, 1, 0, "not confirmed"),
        *(
            ({"/sessions": [Reply(409, {"code": f"session_{code}"})]}, 0, 0, "not confirmed")
            for code in ("already_ended", "project_conflict", "isolation_conflict")
        ),
    ],
)
async def test_a_summary_is_saved_at_most_once(engram, faults, posts, writes, action):
    engram.faults = {path: list(listed) for path, listed in faults.items()}
    assert await compact(engram.env) == [action]
    assert (len(engram.seen(SAVE)), engram.writes) == (posts, writes)
    assert len({request.body for request in engram.seen(SAVE)}) <= 1


async def test_an_old_server_is_never_sent_a_summary_again(engram):
    engram.old, engram.faults[SAVE] = True, [LOSE_REPLY]
    assert (await compact(engram.env), engram.writes) == (["not confirmed"], 1)


async def test_each_summary_is_kept_once_across_runs_and_in_a_resumed_session(engram):
    engram.ended.add("s1")
    for summary in ("First.", "First.", "Second."):
        await compact(engram.env, summary)
    saved = [(row["session_id"], row["content"]) for row in engram.observations]
    assert (saved, engram.writes) == ([("s1:resume:1", "First."), ("s1:resume:1", "Second.")], 2)


async def test_a_second_request_about_the_same_summary_is_not_kept(engram):
    checked = [Turn("model", "<state_snapshot>A</state_snapshot>"), Turn("user", "Check it."), Turn("model")]
    assert await compact(engram.env, turns=checked) == []


async def test_what_is_private_or_secret_is_never_stored(engram):
    summary = (
        "<analysis>Hmm.</analysis><summary>A <PRIVATE>x\ny</Private> b Acme c hunter2 <private>z</summary>"
    )
    turns = [Turn("user", "The client is <private>Acme</private>.")]
    await compact(engram.env, summary, turns=turns, redact=lambda text: text.replace("hunter2", "[hidden]"))
    assert engram.observations[0]["content"] == "A [REDACTED] b [REDACTED] c [hidden] [REDACTED]"


@given(st.lists(st.sampled_from(["<private>", "</private>", "a", "<", "\n"])).map("".join))
def test_nothing_right_after_an_opening_tag_survives(noise):
    assert "Z" not in without_private(f"{noise}<private>Z{noise}")


async def test_local_memory_is_for_the_same_project_only():
    options = {"ledger": Ledger(None), "settings": {"memory": "local"}}
    await compact({}, **options)
    await compact({}, **options)
    assert (await recall({}, **options)).count("We chose Postgres.") == 1
    assert await recall({}, project=Path("/home/other/shop"), **options) is None
    assert await recall({}, turns=[Turn("user", "Summary: We chose Postgres.")], **options) is None


def summarise(env):
    summariser = Anthropic(env, stream=True)
    summariser.tools, summariser.extra = {}, {"system": "You are a context summarization assistant."}
    summariser.say("Summarise this.")


def test_a_summary_is_saved_though_the_agent_exits_at_once(workspace, provider, engram):
    provider.script("We chose Postgres.")
    engram.faults[SAVE] = [HANG]
    with workspace.running(env=engram.env) as env:
        summarise(env)
    assert [row["content"] for row in engram.observations] == ["We chose Postgres."]


def test_a_summary_asked_for_twice_is_saved_once(workspace, provider, engram):
    provider.default = "We chose Postgres."
    for _ in range(2):
        with workspace.running(env=engram.env) as env:
            summarise(env)
            summarise(env)
    assert (len(engram.seen(SAVE)), engram.writes) == (2, 1)


def test_anthropics_own_compaction_block_is_saved(workspace, provider, engram):
    block = {"type": "compaction", "content": "We chose Postgres."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    provider.script(
        Http(200, {"role": "assistant", "content": [block], "stop_reason": "end_turn", "usage": usage})
    )
    with workspace.running(env=engram.env) as env:
        summariser = Anthropic(env, stream=False)
        summariser.extra = {"compaction": {"type": "summarize"}}
        summariser.say("Go on.")
    assert [row["content"] for row in engram.observations] == ["We chose Postgres."]


def test_local_memory_from_a_compaction_to_forgetting(workspace, provider):
    provider.script("We chose Postgres for the orders.", "Hello.")
    with workspace.running(env={"SIDECAR_MEMORY": "local"}) as env:
        summarise(env)
    with workspace.running(env={"SIDECAR_MEMORY": "local"}) as env:
        Anthropic(env, stream=True).say("Hi.")
    assert "We chose Postgres" in provider.requests[1]
    assert "for the orders" in workspace.sidecar("memory", "search", "ORDERS", "postgres").stdout
    assert "No memory holds" in workspace.sidecar("memory", "search", "mysql").stdout
    assert workspace.sidecar("memory", "forget", "99").returncode == 2
    assert workspace.sidecar("memory", "forget", "1").stdout == "Forgot 1 memory.\n"
    assert "No memories" in workspace.sidecar("memory").stdout


@pytest.mark.agents
def test_omp_recalls_once(workspace, provider, engram):
    engram.remember("shop", "Database", "Orders live in Postgres")
    provider.script(shell("sleep 1"), "Hello.", "Again.")
    agent = Agent("omp", workspace)
    agent.run("Say hello.", env=engram.env)
    agent.run("Again.", resume=True, env=engram.env)
    assert provider.requests[-1].raw.count(b"Orders live in Postgres") == 1
    assert len(engram.seen("/observations/recent")) == 1


@pytest.mark.agents
def test_omp_retains_its_compaction(workspace, provider, engram):
    provider.script(*[shell(f"seq {n} 9000") for n in range(4)], "Counted.")
    with Agent("omp", workspace).on_terminal("Count.", env=engram.env) as child:
        child.expect("Counted")
        child.send("/compact\r")
        for _ in range(150):
            if engram.observations and any("pull request" in each for each in provider.side_calls):
                break
            child.expect(pexpect.TIMEOUT, timeout=0.2)
        child.expect(pexpect.TIMEOUT, timeout=1)
    assert [row["type"] for row in engram.observations] == ["session_summary"]
