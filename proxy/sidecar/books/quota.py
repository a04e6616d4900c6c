"""Quota windows and rate limits, from the headers of a provider's reply."""

import contextlib
import datetime
import math
import re
from collections.abc import Mapping

from sidecar.ledger.usage import Window

_CLAUDE = re.compile(r"(anthropic-ratelimit-unified-(\w+))-utilization")
_CHATGPT = re.compile(r"(x-codex-([\w-]*?)-?(primary|secondary))-used-percent")
_LIMIT = re.compile(r"anthropic-ratelimit-([\w-]+)-limit|x-ratelimit-limit-([\w-]+)")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(ms|[dhms])")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NAMES = {"5h": "5 hours", "7d": "week", "300": "5 hours", "10080": "week"}


def windows(headers: Mapping[str, str], now: float) -> list[Window]:
    """A header that makes no sense is passed over."""
    lowered = {name.lower(): value for name, value in headers.items()}
    found = []
    for name in lowered:
        with contextlib.suppress(KeyError, ValueError, ZeroDivisionError, OverflowError):
            if (window := _window(name, lowered, now)) and math.isfinite(window.used):
                found.append(window)
    return found


def _window(name: str, headers: Mapping[str, str], now: float) -> Window | None:
    if match := _CLAUDE.fullmatch(name):
        length, _, models = match[2].partition("_")
        label = _NAMES.get(length, length) + (f" ({models})" if models else "")
        return Window(label, float(headers[name]), _time(headers.get(f"{match[1]}-reset"), now), now)
    if match := _CHATGPT.fullmatch(name):
        minutes = headers.get(f"{match[1]}-window-minutes")
        label = _NAMES.get(minutes, f"{minutes} minutes") if minutes else match[3]
        label += f" ({match[2]})" if match[2] else ""
        return Window(label, float(headers[name]) / 100, _time(headers.get(f"{match[1]}-reset-at"), now), now)
    if match := _LIMIT.fullmatch(name):
        before, _, after = name.rpartition("-limit")
        limit, remaining = int(headers[name]), int(headers[f"{before}-remaining{after}"])
        resets_at = _time(headers.get(f"{before}-reset{after}"), now)
        return Window(
            (match[1] or match[2]).replace("-", " "), 1 - remaining / limit, resets_at, now, remaining, limit
        )
    return None


def _time(text: str | None, now: float) -> float | None:
    """From seconds since 1970, a duration such as 6m0s, or an RFC 3339 time."""
    if not text:
        return None
    if re.fullmatch(r"\d{1,11}(\.\d+)?", text):
        return float(text) if float(text) > 1e9 else now + float(text)
    if parts := _DURATION.findall(text):
        return now + sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return datetime.datetime.fromisoformat(text).timestamp()
