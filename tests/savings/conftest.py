import re
from dataclasses import replace

import pytest

from sidecar.conversation import Call, Changes, Result, Turn
from sidecar.features.savings import Shrink
from sidecar.ledger import archive
from support.requests import make_request


class Talk:
    """A conversation that goes through Shrink as it would in the relay."""

    def __init__(self, run=None, **fields):
        defaults = {"offered": frozenset({archive.RECALL}), "idle_seconds": 1.0}
        self.request = make_request(run, **defaults | fields)
        self.request.turns.append(Turn("user", "Fix the build."))
        self.shrink = Shrink(self.request.run)

    @property
    def results(self):
        return [result for turn in self.request.turns for result in turn.results]

    def tool(self, name, args, output, *, is_error=False):
        number = len(self.request.turns)
        call = Call(f"call_{number}", name, args)
        result = Result(call, output, output, is_error, key=f"result_{number}")
        self.request.conversation.turns += [Turn("model", calls=[call]), Turn("user", results=[result])]
        if name != archive.RECALL:
            self.shrink.shape(self.request, result)
        return result

    def shell(self, command, output="", **options):
        return self.tool("bash", {"command": command}, output, **options)

    async def send(self):
        self.request = replace(self.request, changes=Changes())
        await self.shrink.prepare(self.request)
        return self.request.changes.revised

    async def pass_turns(self, count):
        revised = []
        for _ in range(count):
            self.shell("true", "ok")
            revised += await self.send()
        return revised

    def recalled(self, result):
        """What the notice at the end of a text leads to."""
        notice = re.search(r'sidecar_recall\(id="(\d+)"\)\]\Z', result.text)
        return notice and archive.get(self.request.run.ledger, notice[1])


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
