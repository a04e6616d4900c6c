"""What to leave out for a provider that refuses our version of a request.

The second try is always the agent's own version, so an error that it would have met anyway costs one try
more. If that is accepted, its reply is used, and the first error says which change to leave out from then
on. If it does not say, the conversation's next request finds out by trying, which is free, as refusals are.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import httpx
import msgspec

from sidecar import policy
from sidecar.errors import StateError
from sidecar.features.base import Request
from sidecar.jsonio import Json
from sidecar.ledger import refusals
from sidecar.ledger.refusals import EVERYTHING, LOSSES, Change, Off, Refusal, described
from sidecar.run import Run

REMEMBERED_SECONDS = 7 * 86400
UNCONFIRMED_SECONDS = 3600  # one refusal that names nothing may have been a fluke
_REFUSING = (400, 403, 404, 413, 415, 422)
_READ_BYTES = 4000
_IDS = re.compile(r"[\w-]*\d[\w-]*")

type Attempt = Callable[[Off], Awaitable[httpx.Response]]  # it has read a response that is an error


class _Words(msgspec.Struct):
    unrelated: str
    any_change: str
    naming: dict[Change, str]


class _Search(NamedTuple):
    conversation: str  # another may lack the change that was refused
    error: str
    untried: list[Off]  # the least first


class Fallback:
    """For one model on one host, under one kind of login."""

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._name = run, name
        self._search: _Search | None = None
        self._known = Refusal(frozenset(), 0)
        with contextlib.suppress(StateError):
            self._known = refusals.in_force(run.ledger).get(name, self._known)

    @property
    def off(self) -> Off:
        return self._known.off if time.time() < self._known.until else frozenset()

    async def send(
        self,
        request: Request,
        attempt: Attempt,
        outgoing: Callable[[Off], Json],
        *,
        may_learn: bool,
        may_search: bool,
    ) -> httpx.Response:
        """The response that counts. `attempt` sends `outgoing`."""
        if may_search and self._search and self._search.conversation == request.conversation.id:
            return await self._find_cause(request, attempt, self._search)
        off = self.off
        first = await attempt(off)
        if not is_refusal(first) or outgoing(EVERYTHING) == outgoing(off):
            return first
        second = await attempt(EVERYTHING)
        if may_learn and second.is_success and not re.search(_words().unrelated, _text(first)):
            self._learn(request, first, off, _suspects(outgoing, off))
        return second

    def _learn(self, request: Request, refusal: httpx.Response, off: Off, suspects: list[Change]) -> None:
        named = next((each for each in suspects if re.search(_words().naming[each], _text(refusal))), None)
        how_long = ""
        if blames_any_change(refusal):
            self._remember(request, EVERYTHING, REMEMBERED_SECONDS)
        elif named and refusal.is_client_error:  # a server's passing fault may have such a word too
            self._remember(request, _also(off, named), REMEMBERED_SECONDS)
        else:
            self._remember(request, EVERYTHING, UNCONFIRMED_SECONDS)
            sizes = range(max(len(suspects), 2))
            causes = (each for size in sizes for each in itertools.combinations(suspects, size))
            untried = dict.fromkeys([*(_also(off, *each) for each in causes), EVERYTHING])
            self._search = _Search(request.conversation.id, _gist(refusal), list(untried))
            how_long = " until the cause is found (`sidecar status` shows what stays off)"
        if self.off != off:
            self._run.notify(
                f"{self._name} refused our version of a request, so these are now off for it{how_long}:"
                f" {described(self.off)}. Secrets are still hidden, and calls still guarded"
            )

    async def _find_cause(self, request: Request, attempt: Attempt, search: _Search) -> httpx.Response:
        """What a lost connection or a busy provider leaves untried waits for the next request."""
        for off in list(search.untried):
            response = await attempt(off)
            if response.is_success:
                self._remember(request, off, REMEMBERED_SECONDS)
            if not is_refusal(response):
                return response
            if off == EVERYTHING:
                self._search = None
            elif _gist(response) != search.error:  # the agent might have met this one anyway
                if (response := await attempt(EVERYTHING)).is_success:
                    search.untried[:] = [each for each in search.untried if each != off]
                break
        return response

    def _remember(self, request: Request, off: Off, seconds: float) -> None:
        self._known, self._search = Refusal(off, time.time() + seconds), None
        request.audit("fallback", provider=self._name, off=sorted(off))
        with contextlib.suppress(StateError):  # the audit has just said so
            refusals.remember(self._run.ledger, self._name, off, seconds)


def _suspects(outgoing: Callable[[Off], Json], off: Off) -> list[Change]:
    """The kinds of change that the refused request had."""
    refused, without = outgoing(off), {change: outgoing(_also(off, change)) for change in LOSSES}
    return [each for each in LOSSES if without[each] != (without["tools"] if each == "history" else refused)]


def is_refusal(response: httpx.Response) -> bool:
    """Local servers answer 500 to what their chat template cannot take. A plain 401 is about the key."""
    if response.status_code == 500:
        return any(re.search(words, _text(response)) for words in _words().naming.values())
    return response.status_code in _REFUSING or (response.status_code == 401 and blames_any_change(response))


def may_be_ours(response: httpx.Response) -> bool:
    """Whether what we could not leave out, a hidden secret or a hidden turn, may be the cause of an error."""
    if not is_refusal(response) or re.search(_words().unrelated, _text(response)):
        return False
    return response.status_code not in (404, 413) or blames_any_change(response)


def blames_any_change(response: httpx.Response) -> bool:
    return re.search(_words().any_change, _text(response)) is not None


def _also(off: Off, *changes: Change) -> Off:
    """Our tools are served in our own turns, so they go with those."""
    return off.union(changes, ["tools"] if "history" in changes else [])


def _gist(response: httpx.Response) -> str:
    """The same for two errors that differ only in their ids and numbers."""
    return _IDS.sub("", _text(response))


def _text(response: httpx.Response) -> str:
    return response.content[:_READ_BYTES].decode(errors="replace").lower()


def _words() -> _Words:
    return policy.load("refusals.toml", _Words)
