import re

import pytest

from sidecar.conversation import Turn, Usage
from sidecar.errors import BrokenReply, StateError
from sidecar.features.savings.compaction import Compaction
from sidecar.ledger import archive
from support.requests import make_request, tool_turns


def todo_turns(**statuses):
    todos = [{"content": text, "status": status} for text, status in statuses.items()]
    if statuses.get("parse") == "completed":
        todos[0]["notes"] = "moved to lexer.py"
    return tool_turns("todo_write", {"todos": todos}, "ok")


def full_request(*turns, answer="The summary.", **fields):
    async def ask_model(system, prompt, **options):
        request.conversation.recorded.setdefault("asked", []).append(prompt)
        if isinstance(answer, Exception):
            raise answer
        return answer

    defaults = {
        "settings": {"compact": "on"},
        "model": "a-model-of-200k",
        "offered": frozenset({archive.RECALL}),
        "last_usage": Usage(cache_read=140_000),
        "idle_seconds": 1,
    }
    history = [
        Turn("user", "Write a parser."),
        *tool_turns("read", {"path": "a.py"}, "x\n" * 5000 + "the end"),
    ]
    request = make_request(turns=[*history, *turns], ask_model=ask_model, **defaults | fields)
    return request


@pytest.mark.parametrize("has_history", [True, False])
async def test_the_agents_summary_request_gets_open_todos_and_outcomes(has_history):
    loop = make_request(turns=todo_turns(parse="completed", check="pending"))
    feature = Compaction(loop.run)
    await feature.prepare(loop)
    loop.conversation.turns += todo_turns(check="in_progress", ship="pending")
    await feature.prepare(loop)
    assert await feature.note(loop) is None

    turns = loop.turns if has_history else [Turn("user", "Summarise this.")]
    note = await feature.note(make_request(loop.run, purpose="compaction", turns=turns))
    assert "- [in_progress] check\n- [pending] ship" in note
    assert "- parse: moved to lexer.py" in note
    assert await feature.note(make_request(loop.run, purpose="compaction", session="another")) is None


async def test_the_agents_summary_request_gets_the_files_that_served_tools_changed():
    turns = [
        *tool_turns("sidecar_write", {"path": "served.py", "content": ""}, "ok"),
        *tool_turns("write", {"path": "own.py", "content": ""}, "ok"),
    ]
    loop = make_request(turns=turns, offered=frozenset({"sidecar_write"}))
    feature = Compaction(loop.run)
    await feature.settle(loop, [])
    note = await feature.note(make_request(loop.run, purpose="compaction"))
    assert note.endswith("tools:\n- served.py")


async def test_at_a_todo_checkpoint_the_history_is_summarised_and_stays_recallable():
    request = full_request(*todo_turns(parse="completed", check="pending"))
    await Compaction(request.run).prepare(request)
    assert "Write a parser." in request.conversation.recorded["asked"][0]
    assert all(
        part in request.changes.summary for part in ("The summary.", "[pending] check", "moved to lexer.py")
    )
    archive_id = re.search(r'sidecar_recall\(id="(\d+)"\)', request.changes.summary)[1]
    assert "x\n" * 5000 + "the end" in archive.get(request.run.ledger, archive_id)


async def test_after_idle_time_the_new_prompt_is_kept_word_for_word():
    request = full_request(Turn("model", "Done."), Turn("user", "Now add\n  tests."), idle_seconds=400)
    await Compaction(request.run).prepare(request)
    assert request.changes.summary.endswith("Now add\n  tests.")


@pytest.mark.parametrize(
    ("turns", "fields"),
    [
        (todo_turns(check="pending"), {"settings": {}}),
        (todo_turns(check="pending"), {"last_usage": Usage(input=100_000)}),
        (todo_turns(check="pending"), {"offered": frozenset()}),
        (todo_turns(check="completed"), {}),
        ([Turn("model", "Done."), Turn("user", "More.")], {"idle_seconds": 30}),
        ([Turn("model", "Done."), Turn("user", "See this.", has_media=True)], {"idle_seconds": 400}),
    ],
)
async def test_otherwise_no_money_is_spent(turns, fields):
    request = full_request(*turns, **fields)
    await Compaction(request.run).prepare(request)
    assert (request.changes.summary, request.conversation.recorded.get("asked")) == (None, None)


@pytest.mark.parametrize("answer", [BrokenReply("status 529"), " "])
async def test_without_a_summary_from_the_model_the_records_stand_in(answer):
    wrote = tool_turns("write", {"path": "lexer.py", "content": "pass"}, "ok")
    request = full_request(*wrote, *todo_turns(parse="completed", check="pending"), answer=answer)
    await Compaction(request.run).prepare(request)
    for part in (
        "Write a parser.",
        "read\na.py",
        "changed\nlexer.py",
        "[pending] check",
        "moved to lexer.py",
    ):
        assert part in request.changes.summary
    archive_id = re.search(r'sidecar_recall\(id="(\d+)"\)', request.changes.summary)[1]
    assert "x\n" * 5000 + "the end" in archive.get(request.run.ledger, archive_id)


async def test_the_history_stays_if_it_cannot_be_archived(monkeypatch):
    def put(*_):
        raise StateError("the disk is full")

    monkeypatch.setattr(archive, "put", put)
    request = full_request(*todo_turns(check="pending"))
    await Compaction(request.run).prepare(request)
    assert (request.changes.summary, request.conversation.recorded.get("asked")) == (None, None)


async def test_a_request_that_is_tried_again_does_not_pay_for_another_summary():
    first, again = (full_request(*todo_turns(check="pending")) for _ in range(2))
    feature = Compaction(first.run)
    await feature.prepare(first)
    await feature.prepare(again)
    assert (again.changes.summary, again.conversation.recorded.get("asked")) == (first.changes.summary, None)
