import httpx
import pytest
import trio
import trio.testing

from sidecar import settings
from sidecar.errors import SettingsError
from sidecar.ledger import spending, usage
from support.script import Cut, Reply, shell


def costing(cents, *parts):
    """On claude-sonnet-4-6, at $15 for a million tokens of output."""
    return Reply(list(parts or ["Done."]), input_tokens=1, output_tokens=round(cents / 1500 * 1e6))


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def approve(self, action, reason):
        self.asked.append(reason)
        await trio.lowlevel.checkpoint()
        return self.answers.pop(0)


async def test_it_warns_then_ends_the_run_between_turns_and_can_be_resumed(stage, provider):
    await stage.start(budget="$1")
    provider.script(costing(85, shell("ls")), costing(30, shell("ls -a")), "Finished.")
    chat = stage.chat()
    await chat.say("Work")
    await chat.answer("a")
    assert stage.run.notices == ["80% of the budget of $1.00 is spent"]
    assert "the budget of $1.00 is used up ($1.15 spent)" in await chat.answer("b")
    assert (stage.run.ending[0], len(provider.requests)) == ("budget", 2)

    await stage.start(budget="1")  # the same run, after a restart of its proxy
    assert "used up" in await chat.say("Go on")
    await stage.start(budget="2")
    assert await chat.say("Go on") == "Finished."
    assert provider.requests[-1].results[-1].text == "b"


async def test_hidden_turns_are_capped(stage, provider):
    await stage.start(budget="1")
    provider.default = costing(60, shell("sudo id"))
    assert "used up" in await stage.chat().say("Work")
    assert len(provider.requests) == 2


async def test_a_day_is_shared_by_runs(stage, provider):
    provider.default = costing(60)
    for token, reply in (("one", "Done."), ("two", "Done."), ("three", "daily budget of $1.00 is used up")):
        await stage.start(daily_budget="1", budget="0.7")
        stage.run.registration.token = token
        assert reply in await stage.chat().say(token)
        await trio.testing.wait_all_threads_completed()


@pytest.mark.parametrize(("answer", "allowed", "questions"), [("no", 0, 1), ("once", 2, 2), ("run", 4, 1)])
async def test_the_person_is_asked_once_for_all_subagents(stage, provider, answer, allowed, questions):
    await stage.start(budget="1")
    stage.run.person = person = Person(answer, "no")
    provider.script(costing(110))
    provider.default = costing(60)
    await stage.chat().say("Work")
    for pair in ("ab", "cd"):
        async with trio.open_nursery() as nursery:
            for name in pair:
                nursery.start_soon(stage.chat().say, name)
    assert (len(provider.requests) - 1, len(person.asked)) == (allowed, questions)


async def test_an_unknown_price_is_named_before_the_request(stage, provider):
    await stage.start(budget="1")
    provider.script(lambda _: " ".join(stage.run.notices))
    assert "no price is known for home-made-7b" in await stage.chat(model="home-made-7b").say("Work")


async def test_a_title_past_the_cap_is_refused_but_does_not_fail_finished_work(stage, provider):
    await stage.start(budget="1")
    provider.script(costing(110))
    await stage.chat().say("Work")
    title = stage.chat(tools=[])
    await title.say("Name this")
    assert (title.response.status_code, stage.run.ending, len(provider.requests)) == (402, None, 1)


async def test_an_agent_with_no_tools_is_capped_too(stage, provider):
    await stage.start(budget="1")
    provider.script(costing(110))
    chat = stage.chat(tools=[])
    await chat.say("Work")
    await chat.say("More")
    assert (chat.response.status_code, stage.run.ending[0]) == (402, "budget")


async def test_a_reply_that_is_cut_counts(stage, provider):
    await stage.start(budget="1")
    provider.script(Reply(["Half", Cut()], input_tokens=400_000))
    chat = stage.chat()
    with pytest.raises(httpx.RemoteProtocolError):
        await chat.say("Work")
    assert "used up" in await chat.ask()


async def test_the_sidecars_own_calls_are_booked(stage, provider):
    await stage.start(title="model")
    provider.default = "Done."
    await stage.chat().say("Work")
    while len(usage.recent(stage.run.ledger)) < 2:
        await trio.sleep(0.01)
    assert spending.of_today(stage.run.ledger).requests == 2
    assert {each.cause for each in usage.recent(stage.run.ledger)} == {"agent", "title"}


@pytest.mark.parametrize("typed", [2.5, "2.50", "$2.5", " 2.5 USD", "2.5$"])
def test_dollars_as_people_type_them(typed):
    assert settings.parse_value("budget", typed) == 2.5


@pytest.mark.parametrize("typed", ["2,50", "1,000", "-1", "0", "nan", "inf", "", "five", True, "9" * 400])
def test_dollars_that_are_unclear(typed):
    with pytest.raises(SettingsError, match="dollars above zero"):
        settings.parse_value("budget", typed)
