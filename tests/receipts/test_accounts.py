import time

import pytest

from sidecar.conversation import Conversation, Turn, Usage
from sidecar.features.base import Exchange
from sidecar.features.receipts import Receipts, accounts
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.reports.statement import statement_of
from support.requests import make_request, make_run, tool_turns

# Dollars for a million tokens of claude-sonnet-4-6.
INPUT, READ, WRITE, WRITE_1H, OUTPUT = 3, 0.3, 3.75, 6, 15


class Talk:
    def __init__(self, ledger=None, **fields):
        self.run = make_run(ledger=ledger)
        self.receipts = Receipts(self.run)
        self.fields = {"conversation": make_request(turns=[Turn("user", "hello")], **fields).conversation} | {
            k: v for k, v in fields.items() if k not in ("offered", "added_chars")
        }
        self.last = None

    def result(self, saved_tokens):
        self.fields["conversation"].turns += tool_turns("bash", {}, "word " * (saved_tokens + 1))
        result = self.fields["conversation"].turns[-1].results[0]
        result.text, result.facts["saved"] = "word ", {"archive": 5 * saved_tokens}
        return result

    async def request(self, *usages, causes=("agent",), change=lambda request: None, **fields):
        request = make_request(self.run, last_usage=self.last, **self.fields | fields)
        change(request)
        request.turns.append(Turn("model", "ok"))
        exchanges = [
            Exchange(each, 200, {}, request.turns[-1], cause, request.model, time.time(), 0.5, 2.5)
            for each, cause in zip(usages, causes, strict=True)
        ]
        for exchange in exchanges:
            self.receipts.replied(request, exchange)
        await self.receipts.settle(request, exchanges)
        self.last = usages[-1]

    @property
    def statement(self):
        return statement_of(usage.totals(self.run.ledger))

    def saved(self, feature):
        return self.statement.features[feature].usd * 1e6


async def test_a_cut_saves_a_write_once_and_a_read_on_each_later_request():
    talk = Talk()
    await talk.request(Usage(cache_write=10_000, output=100))
    talk.result(5000)
    await talk.request(Usage(cache_read=10_000, cache_write=1000))
    await talk.request(Usage(cache_read=11_000, cache_write=500))
    assert talk.saved("shrink: archive") == pytest.approx(5000 * (WRITE + READ))
    assert talk.statement.total.spent_usd * 1e6 == pytest.approx(
        11_500 * WRITE + 21_000 * READ + 100 * OUTPUT
    )
    assert talk.run.tally["tokens_saved"] == 10_000
    assert not talk.statement.misses


async def test_after_a_restart_only_the_newest_cut_saves_a_write():
    talk = Talk()
    talk.result(5000)
    talk.result(300)
    talk.last = Usage(cache_write=10_000)
    await talk.request(Usage(cache_read=10_000, cache_write=100))
    assert talk.saved("shrink: archive") == pytest.approx(5000 * READ + 300 * WRITE)


@pytest.mark.parametrize(("counted", "saved"), [(9500, 1000), (14_500, 1500), (90_000, 1000)])
async def test_the_size_of_a_token_is_learnt_from_the_providers_counts(counted, saved):
    talk = Talk()
    await talk.request(Usage(input=2000, output=100))
    talk.result(1000)
    talk.fields["conversation"].turns[-1].text = "word " * 9499
    await talk.request(Usage(input=2100 + counted))
    assert talk.statement.features["shrink: archive"].tokens == saved


async def test_overlays_and_hidden_turns_are_charged():
    talk = Talk(added_chars={"overlays": 400}, offered=frozenset({"sidecar_recall", "sidecar_read"}))
    later = Usage(cache_read=2000, output=10)
    causes = ("agent", "sidecar_recall", "sidecar_read", "title")
    await talk.request(Usage(cache_write=2000), later, later, Usage(input=50), causes=causes)
    assert {name: round(talk.saved(name)) for name in talk.statement.features} == {
        "overlays": -100 * WRITE,
        "recall": -2000 * READ - 10 * OUTPUT,
        "title": -50 * INPUT,
    }
    assert talk.statement.total.saved_usd < 0 > talk.run.tally["tokens_saved"]


async def test_ageing_is_net_of_the_rewrite():
    talk = Talk()
    old = talk.result(20_000)
    old.text, old.facts = old.raw, {}
    await talk.request(Usage(cache_write=50_000))

    def age(request):
        old.facts["saved"] = {"ageing": 5 * 20_000}
        request.changes.revise(old, "stub.")

    await talk.request(Usage(cache_read=10_000, cache_write=21_000), change=age)
    direct, actual = 50_000 * READ + 1000 * WRITE, 10_000 * READ + 21_000 * WRITE
    assert talk.statement.total.saved_usd * 1e6 == pytest.approx(direct - actual)
    assert list(talk.statement.misses) == [accounts.REWRITE]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"idle_seconds": 400}, "pause"),
        ({"model": "claude-opus-4-6"}, "model"),
        ({"system": "Another prompt."}, "prompt or tools"),
        ({"conversation": Conversation(turns=[Turn("user", "hello")])}, "resumed"),
        ({}, "unexplained"),
    ],
)
async def test_each_miss_has_a_cause(change, cause):
    talk = Talk()
    await talk.request(Usage(cache_write=50_000))
    await talk.request(Usage(cache_write=51_000), **change)
    ((name, line),) = talk.statement.misses.items()
    assert cause in name
    assert line.tokens == 50_000


async def test_a_provider_with_no_cache_has_no_misses_and_saves_at_the_full_price():
    talk = Talk(dialect="chat", cache_seconds=None)
    talk.result(1000)
    await talk.request(Usage(input=50_000))
    await talk.request(Usage(input=51_000))
    assert not talk.statement.misses
    assert talk.saved("shrink: archive") == pytest.approx(2000 * INPUT)


@pytest.mark.parametrize(("pause", "kept"), [(900, 50_000), (7200, 0)])
async def test_what_the_one_hour_lifetime_would_have_saved(pause, kept):
    talk = Talk()
    await talk.request(Usage(cache_write=50_000))
    await talk.request(Usage(cache_write=51_000), idle_seconds=pause)
    would_be = (101_000 - kept) * WRITE_1H + kept * READ
    assert talk.statement.one_hour_usd * 1e6 == pytest.approx(101_000 * WRITE - would_be)


async def test_what_the_one_hour_lifetime_did_save():
    def lengthen(request):
        request.changes.cache_ttl = "1h"

    talk = Talk()
    await talk.request(Usage(cache_write_1h=50_000), change=lengthen)
    await talk.request(Usage(cache_read=50_000, cache_write_1h=1000), change=lengthen, idle_seconds=900)
    actual = 51_000 * WRITE_1H + 50_000 * READ
    assert talk.statement.total.saved_usd * 1e6 == pytest.approx(101_000 * WRITE - actual)


async def test_an_unknown_price_is_unknown():
    talk = Talk(model="home-made-7b", host="localhost")
    await talk.request(Usage(input=100))
    total = talk.statement.total
    assert (total.spent_usd, total.unpriced_requests, total.prompt_tokens) == (None, 1, 100)


async def test_a_broken_ledger_is_a_notice(tmp_path):
    (tmp_path / "ledger.db").write_text("not a database" * 100)
    talk = Talk(Ledger(tmp_path / "ledger.db"))
    await talk.request(Usage(input=100))
    assert "cannot be used" in talk.run.notices[0]


async def test_speeds():
    talk = Talk()
    await talk.request(Usage(input=1, output=100))
    assert usage.speeds(talk.run.ledger) == {"claude-sonnet-4-6": ("api.anthropic.com", 0.5, 50, 1)}
