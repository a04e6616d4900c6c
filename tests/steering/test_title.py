import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from sidecar.conversation import Turn
from sidecar.errors import BrokenReply
from sidecar.features.title import Title, as_title
from support.requests import make_request, make_run


def conversation(nursery, prompt, **fields):
    request = make_request(make_run(nursery=nursery), turns=[Turn("user", prompt)], **fields)
    columns = "id, started, seen, agent, dialect, opening, prefix"
    request.run.ledger.write(
        f"INSERT INTO conversations ({columns}) VALUES (?, 0, 0, '', '', '', '')", [request.conversation.id]
    )
    return request


async def settled(request):
    await Title(request.run).settle(request, [])
    await trio.testing.wait_all_tasks_blocked()
    assert request.run.ledger.query("SELECT ifnull(title, '') FROM conversations") == [(request.run.title,)]
    return request.run.title


@pytest.mark.parametrize(
    ("prompt", "title"),
    [
        ("<system-reminder>Today is Monday.</system-reminder>\nFix the\ntotals.", "Fix the totals"),
        ("Make the checkout page load in under one second", "Make the checkout page load in under one"),
        ("Bill <private>Acme</private> twice", "Bill [REDACTED] twice"),
    ],
)
async def test_from_the_prompt(nursery, prompt, title):
    assert await settled(conversation(nursery, prompt)) == title


async def test_from_the_model_until_the_prompts_say_enough(nursery):
    asked, may_answer = [], trio.Event()

    async def ask_model(system, prompt, **options):
        asked.append(prompt)
        await may_answer.wait()
        return f'"Title {len(asked)}"\nI hope that helps.'

    request = conversation(nursery, "hi", settings={"title": "model"}, ask_model=ask_model)
    assert await settled(request) == "hi"
    may_answer.set()
    for prompt in ("Make the checkout page load in under one second", "And the cart"):
        request.turns.append(Turn("user", prompt))
        assert await settled(request) == "Title 2"
    request.conversation.forget()  # a restart
    assert (await settled(request), len(asked)) == ("Title 2", 2)


async def test_a_failed_call_leaves_the_prompts_title(nursery):
    async def ask_model(system, prompt, **options):
        raise BrokenReply("no")

    request = conversation(nursery, "Fix it", settings={"title": "model"}, ask_model=ask_model)
    assert await settled(request) == "Fix it"


@given(st.text())
def test_a_title_is_short_and_cannot_steer_a_terminal(text):
    assert len(title := as_title(text)) <= 40
    assert not any(ord(letter) < 32 or 127 <= ord(letter) < 160 for letter in title)
