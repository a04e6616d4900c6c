"""What to leave out for a provider that refuses our version of a request.

The second try is always the agent's own version, so an error that it would have met anyway costs one try
more. If that is accepted, its reply is used, and the first error says which change to leave out from then
on. If it does not say, the next request finds out by trying each, which is free, as refusals are.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable

import httpx
import msgspec

from sidecar import policy
from sidecar.errors import StateError
from sidecar.features.base import Request
from sidecar.jsonio import Json
from sidecar.ledger import refusals
from sidecar.ledger.refusals import EVERYTHING, LOSSES, Change, Off, described
from sidecar.run import Run

REMEMBERED_SECONDS = 7 * 86400
UNCONFIRMED_SECONDS = 3600  # one refusal that names nothing may have been a fluke
_REFUSING = (400, 401, 403, 404, 413, 415, 422)
_READ_BYTES = 4000


class _Words(msgspec.Struct):
    unrelated: str
    any_change: str
    naming: dict[Change, str]


class Fallback:
    """For one model on one host, under one kind of login."""

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._name = run, name
        self._untried: list[Off] = []
        self.off: Off = frozenset()
        with contextlib.suppress(StateError):
            self.off = known.off if (known := refusals.in_force(run.ledger).get(name)) else self.off

    async def send(
        self,
        request: Request,
        attempt: Callable[[Off], Awaitable[httpx.Response]],
        outgoing: Callable[[Off], Json],
        *,
        may_search: bool,
    ) -> httpx.Response:
        """The response that counts. `attempt` sends `outgoing`, and has read a response that is an error."""
        if may_search and self._untried:
            return await self._search(request, attempt)
        off = self.off
        response = await attempt(off)
        if not is_refusal(response) or outgoing(EVERYTHING) == (refused := outgoing(off)):
            return response
        said, response = _text(response), await attempt(EVERYTHING)
        if response.is_success and not re.search(_words().unrelated, said):
            suspects = [change for change in LOSSES if outgoing(_also(off, change)) != refused]
            self._learn(request, said, off, suspects)
        return response

    def _learn(self, request: Request, said: str, off: Off, suspects: list[Change]) -> None:
        named = next((change for change in suspects if re.search(_words().naming[change], said)), None)
        if re.search(_words().any_change, said):
            self._remember(request, EVERYTHING, REMEMBERED_SECONDS)
        elif named:
            self._remember(request, _also(off, named), REMEMBERED_SECONDS)
        else:
            self._remember(request, EVERYTHING, UNCONFIRMED_SECONDS)
            self._untried = [off, *(_also(off, change) for change in suspects), EVERYTHING]
        if self.off != off:
            self._run.notify(
                f"{self._name} refused our version of a request, so these are now off for it:"
                f" {described(self.off)}. Secrets are still hidden, and calls still guarded"
            )

    async def _search(
        self, request: Request, attempt: Callable[[Off], Awaitable[httpx.Response]]
    ) -> httpx.Response:
        untried, self._untried = self._untried, []  # other requests go on in the form that is known to pass
        for off in untried:
            if not is_refusal(response := await attempt(off)):
                break
        if response.is_success:
            self._remember(request, off, REMEMBERED_SECONDS)
        else:
            self._untried = untried
        return response

    def _remember(self, request: Request, off: Off, seconds: float) -> None:
        self.off = off
        request.audit("fallback", provider=self._name, off=sorted(off))
        with contextlib.suppress(StateError):  # the audit has just said so
            refusals.remember(self._run.ledger, self._name, off, seconds)


def is_refusal(response: httpx.Response) -> bool:
    """Local servers answer 500 to what their chat template cannot take."""
    if response.status_code == 500:
        return any(re.search(words, _text(response)) for words in _words().naming.values())
    return response.status_code in _REFUSING


def may_be_ours(response: httpx.Response) -> bool:
    """Whether what we could not leave out, a hidden secret or a hidden turn, may be the cause of an error."""
    if not is_refusal(response) or re.search(_words().unrelated, said := _text(response)):
        return False
    return response.status_code not in (401, 404, 413) or bool(re.search(_words().any_change, said))


def _also(off: Off, change: Change) -> Off:
    """Our tools are served in our own turns, so they go with those."""
    return off | {change, "tools"} if change == "history" else off | {change}


def _text(response: httpx.Response) -> str:
    return response.content[:_READ_BYTES].decode(errors="replace").lower()


def _words() -> _Words:
    return policy.load("refusals.toml", _Words)
