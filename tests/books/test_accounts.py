"""The books against a provider of our own, which bills each conversation twice: as sent, and as it came."""

import json
import time
from dataclasses import replace

import pytest

from sidecar import prices
from sidecar.books import Books, Sent, accounts
from sidecar.conversation import Conversation, Turn, Usage
from sidecar.dialects.routes import ANTHROPIC
from sidecar.features.base import Exchange
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.reports.statement import statement_of
from support.requests import make_request, make_run, tool_turns

MODEL = "claude-sonnet-4-6"
PRICE = prices.Price(3, 0.3, 3.75, 6, 15)
TOKENS_A_WORD = 1.6  # far from the books' own guess, which the provider's counts must correct


def words(number, word="word"):
    return f"{word} " * number


def tokens_in(part):
    sealed = sum(len(block.get("signature", "")) for block in part.get("content", ())) // 3
    return 0 if part.get("defer_loading") else round(json.dumps(part).count("d ") * TOKENS_A_WORD) + sealed


class Cache:
    def __init__(self):
        self.parts, self.expires = [], 0

    def use(self, body, now, output=50):
        parts = [tool for tool in body["tools"] if not tool.get("defer_loading")]
        parts += [{"text": body["system"]}, *body["messages"]]
        is_long, same = body["cache_control"].get("ttl") == "1h", 0
        while (
            now < self.expires and same < min(len(parts), len(self.parts)) and parts[same] == self.parts[same]
        ):
            same += 1
        self.parts, self.expires = parts, now + (3600 if is_long else 300)
        read, written = sum(map(tokens_in, parts[:same])), sum(map(tokens_in, parts[same:]))
        return Usage(0, read, written * (not is_long), written * is_long, output)


class Talk:
    """`lever` makes the body that is sent from the agent's."""

    def __init__(self, lever=lambda body: body, ledger=None, **fields):
        self.run, self.lever, self.fields = make_run(ledger=ledger), lever, fields
        self.books, self.conversation = Books(self.run), Conversation("c0ffee", [Turn("user", "hello")])
        self.now, self.last, self.direct, self.caches = time.time(), None, 0, (Cache(), Cache())
        self.body = {
            "cache_control": {"type": "ephemeral"},
            "tools": [{"name": name, "description": words(3000)} for name in ("bash", "rare")],
            "system": words(2000),
            "messages": [{"role": "user", "content": [{"type": "text", "text": "hello"}]}],
        }

    async def turn(self, pause=10, **fields):
        self.now += pause
        self.sent = self.lever(self.body)
        self.direct += PRICE.of(self.caches[0].use(self.body, self.now))
        counted = self.caches[1].use(self.sent, self.now)
        await self.book(counted, "agent", idle_seconds=pause, **fields)
        self.last = counted
        thought = {"type": "thinking", "thinking": "", "signature": f"{self.now}".ljust(4500, "x")}
        result = {"type": "tool_result", "tool_use_id": "1", "content": words(2500)}
        more = [{"role": "assistant", "content": [thought]}, {"role": "user", "content": [result]}]
        self.body = self.body | {"messages": self.body["messages"] + more}

    async def ping(self, pause):
        self.now += pause
        await self.book(self.caches[1].use(self.sent, self.now, output=0), accounts.PING, is_aside=True)

    async def book(self, counted, cause="agent", is_aside=False, **fields):
        request = make_request(
            self.run, conversation=self.conversation, last_usage=self.last, **self.fields | fields
        )
        reply = Turn("model", "ok")
        self.conversation.turns += [] if is_aside else [reply]
        exchange = Exchange(counted, 200, {}, reply, cause, request.model, self.now, 0.5, 2.5)
        sent = Sent(ANTHROPIC, self.body, self.lever(self.body), [])
        self.books.replied(request, exchange, None if is_aside else sent)
        await self.books.settle(request)

    @property
    def statement(self):
        return statement_of(usage.totals(self.run.ledger))

    def assert_honest(self, feature):
        bill, features = self.statement.total.bill, self.statement.features
        assert bill.saved == pytest.approx(self.direct - bill.cost, rel=0.05)
        assert feature in features


def with_blocks(body, change, until=None):
    messages = body["messages"]
    changed = [m | {"content": [*filter(None, map(change, m["content"]))]} for m in messages[:until]]
    return body | {"messages": changed + messages[len(changed) :]}


def cut(body):
    return with_blocks(body, lambda block: block | {"content": words(500)} if "content" in block else block)


def deferred(body):
    return body | {"tools": [body["tools"][0], body["tools"][1] | {"defer_loading": True}]}


def for_an_hour(body):
    return body | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def from_turn_five(change):
    return lambda body: change(body) if len(body["messages"]) > 10 else body


def without_thinking(body):
    return with_blocks(body, lambda block: None if "signature" in block else block, until=9)


def summarised(body):
    summary = {"role": "user", "content": [{"type": "text", "text": words(800)}]}
    return body | {"messages": [summary, *body["messages"][9:]]}


@pytest.mark.parametrize("pause", [10, 900])
@pytest.mark.parametrize(
    ("lever", "feature"),
    [
        (cut, "other changes"),
        (deferred, "tools on demand"),
        (for_an_hour, accounts.CACHE),
        (from_turn_five(without_thinking), "old reasoning"),
        (from_turn_five(summarised), "compaction"),
        (lambda body: body | {"system": body["system"] + words(900)}, "other changes"),
    ],
)
async def test_the_saving_is_the_direct_bill_less_ours(lever, feature, pause):
    talk = Talk(lever)
    for number in range(8):
        await talk.turn(pause if number == 5 else 10)
    talk.assert_honest(feature)


@pytest.mark.parametrize("pings", [1, 3])
async def test_pings_are_charged_and_credited(pings):
    talk = Talk()
    await talk.turn()
    await talk.turn()
    for _ in range(pings):
        await talk.ping(280)
    await talk.turn(100)
    talk.assert_honest(accounts.CACHE)


async def test_keeping_the_prefix_that_the_agent_rewrote_is_credited():
    talk = Talk(lambda body: body | {"system": words(2000)})
    for number in range(4):
        talk.body = talk.body | {"system": f"{number // 3} {words(2000)}"}
        await talk.turn()
    talk.assert_honest(accounts.CACHE)


async def test_a_restart_does_not_change_the_saving():
    talk = Talk(deferred)
    for _ in range(4):
        talk.books = Books(talk.run)
        await talk.turn()
    talk.assert_honest("tools on demand")


async def test_what_the_sidecar_leaves_alone_saves_nothing():
    talk = Talk()
    for pause in (10, 10, 900, 10):
        await talk.turn(pause)
    assert not talk.statement.features
    assert talk.statement.total.bill.cost == pytest.approx(talk.direct)


async def test_a_cut_is_credited_to_its_lever():
    talk = Talk(cut)
    for _ in range(4):
        await talk.turn()
        talk.conversation.turns.append(tool_turns("bash", {}, words(2500))[1])
        result = talk.conversation.turns[-1].results[0]
        result.text, result.facts["saved"] = words(500), {"archive": 10_000}
    talk.assert_honest("shrink: archive")
    assert list(talk.statement.features) == ["shrink: archive"]


async def test_the_sidecars_own_requests_are_charged_and_safety_stands_apart():
    talk, counted = Talk(), Usage(cache_read=2000, output=10)
    talk.conversation.offered = frozenset({"sidecar_recall", "sidecar_read"})
    for cause in ("sidecar_recall", "sidecar_read", "stopped", "objection"):
        await talk.book(counted, cause)
    for cause in ("title", "review"):
        await talk.book(counted, cause, is_aside=True)
    bill, each = talk.statement.total.bill, PRICE.of(counted)
    assert (bill.cost, bill.saved, bill.safety) == pytest.approx((6 * each, -2 * each, 3 * each))
    assert set(talk.statement.features) == {"recall", "guard", "gate", "title", "review"}


@pytest.mark.parametrize("cause", ["pause", "model", "prompt or tools", "resumed", "sidecar", "unexplained"])
async def test_each_miss_has_a_cause(cause):
    talk = Talk(from_turn_five(without_thinking) if cause == "sidecar" else lambda body: body)
    for _ in range(5):
        await talk.turn()
    talk.caches[1].parts = []
    talk.body = talk.body | {"system": "Another." if cause == "prompt or tools" else talk.body["system"]}
    talk.books = Books(talk.run) if cause == "resumed" else talk.books
    await talk.turn(400 if cause == "pause" else 10, model="claude-opus-4-6" if cause == "model" else MODEL)
    (name,) = talk.statement.misses
    assert cause in name


@pytest.mark.parametrize("pause", [900, 7200])
async def test_what_the_one_hour_lifetime_would_have_saved(pause):
    short, long = Talk(), Talk(for_an_hour)
    for talk in (short, long):
        await talk.turn()
        await talk.turn(pause)
    difference = short.statement.total.bill.cost - long.statement.total.bill.cost
    assert short.statement.one_hour_usd == pytest.approx(difference)


PLAIN = Usage(input=100_000, output=1000)


@pytest.mark.parametrize(
    ("model", "counted", "cost"),
    [
        (MODEL, Usage(cache_write_1h=100_000), 0.6),
        ("claude-opus-5-6", PLAIN, 0.42),
        ("claude-opus-5-6", replace(PLAIN, tier="fast"), 0.84),
        ("gpt-5.5", replace(PLAIN, tier="flex"), 0.265),
        (MODEL, replace(PLAIN, others=(("claude-opus-5-6", PLAIN), ("", PLAIN))), 2 * 0.315 + 0.42),
        ("claude-fable-5-2", replace(PLAIN, model="claude-opus-5-6"), 0.42),
        (MODEL, replace(PLAIN, searches=3), 0.345),
        ("home-made-7b", replace(PLAIN, usd=0.07), 0.07),
    ],
)
async def test_the_cost_is_the_providers(model, counted, cost):
    talk = Talk(model=model, host="llm.example.org")
    prices.card_of(counted.model or model, "llm.example.org", talk.now)
    await talk.book(counted)
    bill = talk.statement.total.bill
    assert (bill.requests, bill.cost) == (1, pytest.approx(cost))
    assert prices.cost_of(counted, model, "llm.example.org", talk.now) == pytest.approx(cost)


async def test_an_unknown_price_is_unknown():
    talk = Talk(model="home-made-7b", host="localhost")
    await talk.book(Usage(input=100))
    total = talk.statement.total.as_json()
    assert (total["spent_usd"], total["unpriced_requests"], total["prompt_tokens"]) == (None, 1, 100)
    assert str(talk.statement.total.bill) == "no price known for home-made-7b"


async def test_a_reply_with_no_count_is_not_free():
    talk = Talk()
    await talk.book(Usage())
    assert 7000 < talk.statement.total.prompt_tokens < 11_000


async def test_a_broken_ledger_is_a_notice_and_nothing_is_lost(tmp_path):
    (file := tmp_path / "ledger.db").write_text("not a database" * 100)
    talk = Talk(ledger=Ledger(file))
    await talk.turn()
    assert "cannot be used" in talk.run.notices[0]
    file.unlink()
    await talk.turn()
    assert talk.statement.total.bill.cost == pytest.approx(talk.direct)


async def test_speeds():
    talk = Talk()
    await talk.book(Usage(input=1, output=100))
    assert usage.speeds(talk.run.ledger) == {MODEL: ("api.anthropic.com", 0.5, 50, 1)}
