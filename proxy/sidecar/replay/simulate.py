"""One conversation, played through the product's own shrinking and billed with and without it."""

import datetime
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import NamedTuple, NoReturn

from sidecar import jsonio, prices
from sidecar.conversation import CHARS_PER_TOKEN, Changes, Conversation, Turn, Usage
from sidecar.features.base import Request
from sidecar.features.savings import Shrink, recall
from sidecar.ledger import archive
from sidecar.ledger.usage import band_of
from sidecar.replay.cache import Cache
from sidecar.replay.log import Step
from sidecar.run import Run
from sidecar.settings import Settings

_USUAL_PROMPT_TOKENS = 16_000  # an agent's own prompt and tools, where the log does not show their size
_MARKED_SECONDS, _HOUR = 300, 3600


class Bill(NamedTuple):
    """Of one request. The simulated figures only say what share of the logged one would have been saved."""

    step: Step
    logged: Usage
    direct: Usage
    proxied: Usage
    price: prices.Price | None


async def bills(run: Run, agent: str, steps: list[Step]) -> AsyncIterator[Bill]:
    request, shrink = offline_request(run, agent), Shrink(run)
    first = steps[0]
    prefix = max(first.usage.prompt - _tokens(first.request), 0) if first.usage else _USUAL_PROMPT_TOKENS
    tools = len(jsonio.dumps(recall.TOOL)) // CHARS_PER_TOKEN
    direct, proxied = Cache(prefix), Cache(prefix + tools)
    for_an_hour = any(step.usage and step.usage.cache_write_1h for step in steps)
    places: dict[object, int] = {}
    previous: Step | None = None

    for step in steps:
        request = _described(request, step, previous, for_an_hour)
        direct.append(_tokens(step.request))
        turn = Turn("user", step.request.text)
        request.turns.append(turn)
        for result in step.request.results:
            turn.results.append(result)
            places[result] = len(request.turns) - 1
            shrink.shape(request, result)
        proxied.append(_tokens(turn))
        await shrink.prepare(request)
        for place in {places[result] for result in request.changes.revised}:
            proxied.revise(place, _tokens(request.turns[place]))
        if previous and _was_cold(request, step, previous):
            direct.expire()
            proxied.expire()

        reply = _tokens(step.reply)
        output = step.usage.output if step.usage else reply
        without = direct.send(output, for_an_hour=for_an_hour)
        is_cached = request.changes.cache_until is None
        with_us = proxied.send(output, for_an_hour=for_an_hour, newest_is_cached=is_cached)
        logged = step.usage or without
        yield Bill(step, logged, without, with_us, _price(step, logged))
        request.turns.append(step.reply)
        direct.append(reply)
        proxied.append(reply)
        previous = step


def offline_request(run: Run, agent: str) -> Request:
    def side_call(*_: object) -> NoReturn:
        raise AssertionError("a replay is offline")

    return Request(
        run=run,
        settings=Settings(),
        project=None,
        folder=None,
        agent=agent,
        dialect="",
        host="",
        model="",
        on_subscription=False,
        purpose="loop",
        is_subagent=False,
        wants_json=False,
        session=None,
        system="",
        agent_tools=(),
        cache_seconds=None,
        redact=str,
        unredacted=lambda: iter(()),
        idle_seconds=None,
        last_usage=None,
        side_call=side_call,
        conversation=Conversation(offered=frozenset({archive.RECALL})),
    )


def _described(request: Request, step: Step, previous: Step | None, for_an_hour: bool) -> Request:
    cache_seconds = (_HOUR if for_an_hour else _MARKED_SECONDS) if "claude" in step.model else None
    idle = (max(step.at - previous.at, 0) if step.at and previous.at else 0) if previous else None
    return replace(
        request, model=step.model, cache_seconds=cache_seconds, idle_seconds=idle, changes=Changes()
    )


def _was_cold(request: Request, step: Step, previous: Step) -> bool:
    if step.model != previous.model or (step.usage and not step.usage.cache_read):
        return True
    if step.usage and request.cache_seconds is None:
        return False
    return (request.idle_seconds or 0) > (request.cache_seconds or prices.UNSTATED_CACHE_SECONDS)


def _price(step: Step, usage: Usage) -> prices.Price | None:
    day = datetime.date.fromtimestamp(step.at) if step.at else None
    return prices.price_of(step.model, "", day, band_of(usage.prompt) + 1) if step.model else None


def _tokens(turn: Turn) -> int:
    chars = len(turn.text) + sum(len(result.text) for result in turn.results)
    return (chars + sum(len(jsonio.dumps(call.args)) for call in turn.calls)) // CHARS_PER_TOKEN
