import re
from dataclasses import replace

import pytest

from sidecar.conversation import Call, Changes, Result, Turn, Usage
from sidecar.features.base import Exchange
from sidecar.features.savings import Planner, Shrink
from sidecar.ledger import archive
from sidecar.replay.cache import chars_of
from support.relay import Stage
from support.requests import make_request

HEAD = 10_000


class Talk:
    """A conversation that goes through the features as it would in the relay, to a plain cache."""

    def __init__(self, run=None, thinking=0, **fields):
        self.request = make_request(run, **{"offered": frozenset({archive.RECALL}), "at": 1e9} | fields)
        self.request.turns.append(Turn("user", "Fix the build."))
        self.shrink, self.planner = Shrink(self.request.run), Planner(self.request.run)
        self.thinking = thinking
        self.cached, self.lifetime, self.cost = [], 0, 0

    @property
    def results(self):
        return [result for turn in self.request.turns for result in turn.results]

    def tool(self, name, args, output, *, is_error=False):
        number = len(self.request.turns)
        call = Call(f"call_{number}", name, args)
        result = Result(call, output, output, is_error, key=f"result_{number}")
        said = Turn("model", calls=[call], reasoning_tokens=self.thinking)
        self.request.conversation.turns += [said, Turn("user", results=[result])]
        self.shrink.shape(self.request, result)
        return result

    def shell(self, command, output="", **options):
        return self.tool("bash", {"command": command}, output, **options)

    def prompt(self, text="Go on."):
        self.request.conversation.turns += [Turn("model", "Done."), Turn("user", text)]

    async def send(self, after=5, reply=None):
        request = self.request = replace(self.request, changes=Changes(), at=self.request.at + after)
        await self.planner.prepare(request)
        sizes = [HEAD, len(request.conversation.summary) // 4]
        sizes += [0 if t.is_summarised else chars_of(t) // 4 + t.reasoning_tokens for t in request.turns]
        same = next((at for at, old in enumerate(self.cached) if old != sizes[at]), len(self.cached))
        if same < len(self.cached):  # an entry is found only at a mark
            marks = (request.turns.index(turn) + 3 for turn in request.changes.cache_marks)
            same = max((at for at in marks if at <= same), default=1)
        read = sum(sizes[:same]) if after <= self.lifetime else 0
        self.cached, self.lifetime = sizes, 3600 if request.changes.cache_ttl else request.cache_seconds
        written, for_an_hour = sum(sizes) - read, self.lifetime == 3600
        usage = Usage(0, read, written * (not for_an_hour), written * for_an_hour, 100)
        self.cost += read / 10 + written * (2 if for_an_hour else 1.25)
        self.exchange = Exchange(
            usage, 200, {}, reply or Turn("model"), "agent", request.model, request.at, 0, 0
        )
        self.planner.replied(request, self.exchange)
        return request.changes.revised

    async def pass_turns(self, count, after=5):
        revised = []
        for _ in range(count):
            self.shell("true", "ok")
            revised += await self.send(after)
        return revised

    def recalled(self, result):
        """What the notice at the end of a text leads to."""
        notice = re.search(r'sidecar_recall\(id="(\d+)"\)\]\Z', getattr(result, "text", result))
        return notice and archive.get(self.request.run.ledger, notice[1])


@pytest.fixture
async def stage(nursery, provider, tmp_path):
    stage = Stage(nursery, provider, tmp_path)
    await stage.start()
    return stage


@pytest.fixture
def cold(monkeypatch):
    """Call it to have every cache taken for cold, or no longer."""
    return lambda is_cold=True: monkeypatch.setattr(
        "sidecar.features.savings.cache._GRACE_SECONDS", -(10**6) if is_cold else 10
    )


@pytest.fixture
def talk():
    return Talk()


@pytest.fixture(scope="session")
def make_talk():
    return Talk


@pytest.fixture(scope="session")
def source():
    def source(name, functions):
        return "".join(
            f"def {name}_{n}(value):\n    total = compute('{name}', value, {n})\n"
            f"    return total * {n} + offset_of('{name}', 'a rather long argument')\n\n"
            for n in range(functions)
        )

    return source


@pytest.fixture(scope="session")
def log():
    return lambda lines, name="module": "".join(
        f"building {name}_{n}: {n * 37} objects linked\n" for n in range(lines)
    )
