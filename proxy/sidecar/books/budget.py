"""Caps on spend, for a run and for a day. They are checked before each request to a provider."""

import time
from collections.abc import Mapping

import trio

from sidecar import approvals
from sidecar.bill import dollars
from sidecar.features.base import Request

WARNING_SHARE = 0.8
_SECONDS_OF_A_NO = 10  # it also answers the other requests that reach the cap together


def caps_of(request: Request) -> dict[str, float]:
    caps = {"budget": request.settings.budget, "daily_budget": request.settings.daily_budget}
    if outer := request.run.registration.outer_budget:
        caps["outer_budget"] = outer[1]
    return {key: cap for key, cap in caps.items() if cap != "off"}


class Budget:
    def __init__(self) -> None:
        self._asking = trio.Lock()
        self._granted: dict[str, float] = {}  # what had been spent when the person last allowed as much again
        self._refused_at = -float("inf")

    def reached(self, request: Request, spent: Mapping[str, float]) -> str | None:
        """The setting whose cap has been reached, if any. One that is near is warned of."""
        for key, cap in caps_of(request).items():
            if (key, key) in request.run.approved:
                continue
            limit = cap + self._granted.get(_period(key), 0)
            if spent[key] >= limit:
                return key
            if spent[key] >= WARNING_SHARE * limit:
                request.run.notify(f"{WARNING_SHARE:.0%} of the {_named(key)} of {dollars(limit)} is spent")
        return None

    async def objection(self, request: Request, spent: Mapping[str, float]) -> str | None:
        """At a cap the person is asked. Returns why the request must not go, unless they allow it."""
        async with self._asking:
            while key := self.reached(request, spent):
                cap = caps_of(request)[key]
                reason = f"the {_named(key)} of {dollars(cap)} is used up ({dollars(spent[key])} spent)"
                if trio.current_time() < self._refused_at + _SECONDS_OF_A_NO:
                    return reason
                action = f"Spend up to {dollars(cap)} more"
                why = f"{reason.capitalize()}. A yes for this run lifts the cap until the agent exits."
                outcome = await approvals.ask(request, key, action, why, identity=key)
                if outcome != "approved":
                    self._refused_at = trio.current_time() if outcome == "refused" else self._refused_at
                    return reason
                self._granted[_period(key)] = spent[key]
        return None


def _period(key: str) -> str:
    return time.strftime("%Y-%m-%d") if key == "daily_budget" else key


def _named(key: str) -> str:
    return key.replace("_", " ")
