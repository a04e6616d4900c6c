import datetime
import subprocess
import sys

import pytest

from sidecar import prices

DAY = datetime.date(2027, 1, 2)
MONDAY = datetime.datetime(2027, 1, 4, tzinfo=datetime.UTC).timestamp()


@pytest.fixture(autouse=True)
def no_cards(monkeypatch):
    monkeypatch.setattr(prices, "CARDS", {})


@pytest.mark.parametrize(
    "model",
    ["claude-sonnet-4-6", "claude-opus-4-5-20251101", "claude-opus-5-6", "claude-fable-5", "claude-fable-5-2",
     "gpt-4o", "gpt-4.1", "o3", "gpt-5.5", "gpt-5.6", "gpt-6.1-sol", "gemini-2.5-pro", "gemini-4-argon"],
)  # fmt: skip
def test_the_proxys_ratios_agree_with_the_price_list(model):
    ratios, price = prices.ratios_of(model), prices.price_of(model, day=DAY)
    assert ratios.cache_read == pytest.approx(price.cache_read / price.input)
    assert ratios.cache_write == pytest.approx(price.cache_write / price.input)


def test_a_gateway_gets_the_makers_price():
    own = prices.price_of("claude-sonnet-4-6", "api.anthropic.com", DAY)
    assert (
        prices.price_of("anthropic/claude-sonnet-4.6", "llm.example.org", DAY) == own == (3, 0.3, 3.75, 6, 15)
    )


def test_a_long_prompt_may_cost_more():
    short, long = (prices.price_of("gpt-5.5", "", DAY, size) for size in (1000, 300_000))
    assert long.input == 2 * short.input


@pytest.mark.parametrize(
    ("model", "tier", "times"),
    [
        ("claude-opus-5-6", "fast", 2),
        ("gpt-5.5", "priority", 2.5),
        ("gpt-5.5", "flex", 0.5),
        ("o1", "odd", 1),
    ],
)
def test_a_tier_changes_the_price_of_the_same_counts(model, tier, times):
    standard, other = (prices.price_of(model, "", DAY, 1000, each) for each in ("", tier))
    assert (other.input, other.output) == (times * standard.input, times * standard.output)


def test_a_price_may_change_with_the_hour():
    card = prices.card_of("deepseek-v4-pro", "api.deepseek.com", MONDAY)
    assert [card.price(MONDAY + hour * 3600).input for hour in (0.9, 1, 3.9, 4.1)] == [0.66, 1.32, 1.32, 0.66]


@pytest.mark.parametrize(("host", "read"), [("api.deepseek.com", 1 / 30), ("opencode.ai", 1 / 12)])
def test_a_caches_price_belongs_to_the_host(host, read):
    prices.card_of("deepseek-v4-pro", host, MONDAY)
    assert prices.ratios_of("deepseek-v4-pro", host).cache_read == pytest.approx(read, abs=1e-4)


def test_another_process_makes_the_same_card():
    asked = "claude-opus-5-6", "api.anthropic.com", MONDAY
    assert prices.card_from_another_process(*asked) == prices.card_of(*asked)


def test_unknown_models():
    assert prices.price_of("home-made-7b") is prices.ratios_of("home-made-7b") is prices.price_of("") is None


def test_the_proxy_does_not_load_the_price_list():
    code = "import sys, sidecar.relay.pipeline; sys.exit('genai_prices' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
