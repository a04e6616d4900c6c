import datetime
import subprocess
import sys

import pytest

from sidecar import prices

DAY = datetime.date(2027, 1, 2)


@pytest.mark.parametrize(
    "model",
    ["claude-sonnet-4-6", "claude-opus-4-5-20251101", "claude-opus-5-6", "claude-fable-5", "claude-fable-5-2",
     "gpt-4o", "gpt-4.1", "o3", "gpt-5.5", "gpt-5.6", "gpt-6.1-sol", "gemini-2.5-pro", "gemini-4-argon"],
)  # fmt: skip
def test_the_proxys_ratios_agree_with_the_price_list(model):
    price, ratios = prices.price_of(model, day=DAY), prices.ratios_of(model)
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


def test_unknown_models():
    assert prices.price_of("home-made-7b") is prices.ratios_of("home-made-7b") is prices.price_of("") is None


def test_the_proxy_does_not_load_the_price_list():
    code = "import sys, sidecar.relay.pipeline as r;  sys.exit('genai_prices' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
