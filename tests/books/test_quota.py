import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.books.quota import windows
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.ledger.usage import Window

NOW = 1_800_000_000
CASES = [
    (
        {
            "anthropic-ratelimit-unified-5h-utilization": "0.42",
            "anthropic-ratelimit-unified-5h-reset": "1800000600",
        },
        Window("5 hours", 0.42, NOW + 600, NOW),
    ),
    ({"Anthropic-Ratelimit-Unified-7d_oi-Utilization": "0.5"}, Window("week (oi)", 0.5, None, NOW)),
    (
        {"x-codex-primary-used-percent": "25", "x-codex-primary-window-minutes": "10080"},
        Window("week", 0.25, None, NOW),
    ),
    (
        {
            "anthropic-ratelimit-input-tokens-limit": "1000",
            "anthropic-ratelimit-input-tokens-remaining": "250",
            "anthropic-ratelimit-input-tokens-reset": "2027-01-15T08:01:00Z",
        },
        Window("input tokens", 0.75, NOW + 60, NOW, 250, 1000),
    ),
    (
        {
            "x-ratelimit-limit-requests": "10",
            "x-ratelimit-remaining-requests": "5",
            "x-ratelimit-reset-requests": "6m0.5s",
        },
        Window("requests", 0.5, NOW + 360.5, NOW, 5, 10),
    ),
]


@pytest.mark.parametrize(("headers", "window"), CASES)
def test_each_providers_headers(headers, window):
    assert windows(headers, NOW) == [window]


NAMES = st.sampled_from([name for headers, _ in CASES for name in headers])


@given(
    st.dictionaries(NAMES, st.sampled_from(["0", "-1", "nan", "1e999", "9" * 30, "5s"]) | st.text(max_size=8))
)
def test_whatever_the_headers_say_can_be_stored_and_read(headers):
    ledger, found = Ledger(None), windows(headers, time.time())
    usage.record_quota(ledger, "host", found)
    assert {window.name for window in usage.quotas(ledger)["host"]} == {window.name for window in found}


def test_windows_are_kept_until_they_reset():
    ledger, now = Ledger(None), time.time()
    usage.record_quota(ledger, "host", [Window("5 hours", 0.9, now - 1, now - 99)])
    usage.record_quota(ledger, "host", [Window("week", 0.3, now + 99, now)])
    assert [(each.name, each.used) for each in usage.quotas(ledger)["host"]] == [
        ("5 hours", 0),
        ("week", 0.3),
    ]
