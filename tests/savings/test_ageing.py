import random
import re
from dataclasses import replace

import pytest

from sidecar.ledger import prune


async def after_a_read(talk, source):
    await talk.pass_turns(12)
    read = talk.shell("cat a.py", source("one", 300))
    talk.shell("cat a.py", source("one", 300))  # what it saves pays for a rewrite
    await talk.send()
    return read


async def test_a_log_is_shown_once_outside_the_cache(talk, log):
    await talk.pass_turns(12)
    output = log(50) + "error: no room\n" + log(50, "other") + "3 passed, 1 failed"
    result = talk.shell("make", output, is_error=True)
    assert await talk.send() == []
    assert (result.text, talk.request.changes.cache_until) == (output, talk.request.turns[-2])

    assert await talk.pass_turns(1) == [result]
    assert talk.request.changes.cache_until is None
    assert len(result.text) < len(output) / 3
    assert "error: no room" in result.text
    assert "3 passed, 1 failed" in result.text
    assert talk.recalled(result) == output


async def test_a_stub_keeps_an_exit_code_in_the_first_line(talk, log):
    await talk.pass_turns(12)
    result = talk.shell("make", "Exit code 2\n" + "".join(f"error {n}: {'bad ' * 20}\n" for n in range(60)))
    await talk.send()
    assert await talk.pass_turns(1) == [result]
    assert result.text.startswith("Exit code 2\n")


async def test_a_short_conversation_only_grows(make_talk, log):
    talk = make_talk(idle_seconds=10**6)
    for number in range(9):
        talk.shell("make", log(150, f"run{number}"))
        assert await talk.send() == []
        assert talk.request.changes.cache_until is None


@pytest.mark.parametrize("fields", [{"model": "claude-opus-5-6"}, {"model": "a-model-with-no-known-prices"}])
async def test_nothing_ages_on_a_model_that_binds_or_is_unknown(make_talk, source, log, fields):
    talk = make_talk(**fields, idle_seconds=10**6)
    await after_a_read(talk, source)
    talk.shell("make && git commit -m x", log(100))
    assert await talk.pass_turns(120) == []


async def test_a_read_becomes_an_outline_only_after_a_commit(talk, source):
    read = await after_a_read(talk, source)
    assert await talk.pass_turns(40) == []
    talk.shell("git commit -m 'Finish'")
    assert read in await talk.pass_turns(4)
    assert read.text.startswith("def one_0(value):\ndef one_1(value):\n")
    assert re.search(r"\[… and \d+ more\]\n\[old read, outline only", read.text)
    assert talk.recalled(read) == source("one", 300)


async def test_a_file_that_is_still_being_worked_on_stays(talk, source):
    await after_a_read(talk, source)
    for _ in range(20):
        talk.shell("git commit -m 'A step'")
        talk.tool("edit", {"path": "src/a.py", "oldText": "a", "newText": "b"}, "ok")
        assert await talk.send() == []


async def test_instructions_and_plans_stay(talk, log):
    await talk.pass_turns(12)
    talk.shell("cat AGENTS.md", log(500))
    talk.shell("git commit -m 'Finish'")
    talk.request = replace(talk.request, idle_seconds=10**6)
    assert await talk.pass_turns(120) == []


async def test_a_rewrite_that_cannot_pay_waits_for_the_cache_to_expire(talk, source):
    await talk.pass_turns(12)
    search = talk.shell(
        "rg -n compute", "".join(f"a.py:{n}:    compute({n}, 'value')\n" for n in range(0, 300, 3))
    )
    talk.shell("cat big.py", source("big", 2000))
    assert await talk.pass_turns(30) == []
    talk.request = replace(talk.request, idle_seconds=301)
    assert await talk.pass_turns(1) == [search]


async def test_the_one_hour_lifetime_is_applied_and_waited_for(make_talk, source):
    talk = make_talk(settings={"cache_ttl": "1h"}, idle_seconds=1800)
    await talk.pass_turns(12)
    talk.shell("rg -n compute", "".join(f"a.py:{n}:    compute({n}, 'value')\n" for n in range(0, 300, 3)))
    talk.shell("cat big.py", source("big", 2000))
    assert await talk.pass_turns(30) == []
    assert talk.request.changes.cache_ttl == "1h"


async def test_a_rewrite_marks_the_last_turn_that_is_still_cached(talk, source):
    read = await after_a_read(talk, source)
    talk.shell("git commit -m 'Finish'")
    for _ in range(8):
        if await talk.pass_turns(1):
            break
    assert talk.request.changes.cache_after.calls == [read.call]


async def test_a_rewrite_from_a_point_that_has_lapsed_costs_the_whole_history(make_talk, source):
    rewrites = {}
    for seconds in (0, 400):
        talk = make_talk()
        talk.shell("cat plan.md", source("plan", 3000))
        read = await after_a_read(talk, source)
        talk.shell("git commit -m 'Finish'")
        for result in talk.results:
            result.facts["at"] -= seconds
        rewrites[seconds] = read in await talk.pass_turns(8)
    assert rewrites == {0: True, 400: False}


async def test_a_result_gets_back_the_lines_that_it_shared_with_a_stub(talk, source):
    read = await after_a_read(talk, source)
    talk.shell("git commit -m 'Finish'")
    copy = talk.shell("cat b.py", source("one", 10))
    assert copy.needs == [read.key]
    assert {read, copy} <= set(await talk.pass_turns(8))
    assert (copy.text, copy.needs) == (source("one", 10), [])


async def test_nothing_ages_whose_original_has_been_pruned(talk, source):
    await talk.pass_turns(12)
    talk.shell("make", "".join(f"\x1b[1mbuilt\x1b[0m part {n} of the program\n" for n in range(150)))
    await talk.send()
    ledger = talk.request.run.ledger
    prune.carry_out(ledger, prune.plan(ledger, days=0, megabytes=0))
    assert await talk.pass_turns(8) == []


async def wander(talk, seed, source, log, *, forgetful=False):
    """A session of reads, copies, searches, logs, commits and pauses. Yields after each request."""
    dice = random.Random(seed)
    for _ in range(90):
        name, size = dice.choice("abcdef"), dice.choice([4, 30, 120])
        shared = source(dice.choice("abcdef"), 6)
        search = "".join(
            f"src/{name}.py:{n}:{line}\n" for n, line in enumerate(source(name, 9).split("\n"), 1)
        )
        command, output = dice.choice(
            [
                (f"cat {name}.py", source(name, size) + shared),
                (f"rg -n -C9 {name}", search),
                ("make", log(size * 2, name)),
                ("git diff", "+" + source(name, 9).replace("\n", "\n+")),
                ("git commit -m x", "done"),
            ]
        )
        if forgetful:
            talk.request.conversation.forget()
        talk.shell(command, output)
        talk.request = replace(talk.request, idle_seconds=dice.choice([1] * 15 + [1000]))
        await talk.send()
        yield [result.text for result in talk.results], talk.request.changes


@pytest.mark.parametrize("seed", range(6))
async def test_every_line_is_in_context_or_was_cut_and_can_be_recalled(talk, source, log, seed):
    def bare(text):
        return {re.sub(r"^(src/\w\.py:)?(\d+:|\+)", "", line) for line in text.split("\n")}

    async for _ in wander(talk, seed, source, log):
        by_key = {result.key: result for result in talk.results}
        for result in talk.results:
            assert not any(by_key[key].facts.get("stubbed") for key in result.needs)
    for result in talk.results:
        visible = bare(result.text).union(*(bare(by_key[key].text) for key in result.needs))
        if result.facts.get("stubbed") or "archiving" in result.facts.get("saved", {}) or result.needs:
            assert talk.recalled(result) == result.raw
        if not result.facts.get("stubbed") and "archiving" not in result.facts.get("saved", {}):
            assert bare(result.raw) <= visible
        assert sum(result.facts.get("saved", {}).values()) == len(result.raw) - len(result.text)
    assert any(result.facts.get("stubbed") for result in talk.results)
    assert any(result.needs for result in talk.results)


@pytest.mark.parametrize("seed", range(3))
async def test_a_restart_before_every_request_changes_nothing(make_talk, source, log, seed):
    async def requests(**options):
        talk = make_talk()
        return [
            (
                texts,
                [
                    turn and talk.request.turns.index(turn)
                    for turn in (tuning.cache_after, tuning.cache_until)
                ],
            )
            async for texts, tuning in wander(talk, seed, source, log, **options)
        ]

    assert await requests(forgetful=True) == await requests()
