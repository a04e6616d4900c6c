"""A task as the gate sees it: a prompt, some steps and a closing message."""

from sidecar.conversation import Turn
from sidecar.features.gate import Gate
from sidecar.ledger import audit
from support.requests import make_request, make_run, tool_turns

FAILED = "FAILED tests/test_shop.py::test_total\n1 failed, 11 passed in 0.31s\n\nCommand exited with code 1"
PASSED = "12 passed in 0.29s"


def run(command, output="", *, is_error=False):
    return tool_turns("bash", {"command": command}, output, is_error=is_error)


def edit(path="shop.py", old="a", new="b"):
    return tool_turns("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]}, "Edited.")


def task(steps, *, prompt="Fix the totals.", env=None, flags=None, **fields):
    turns = [Turn("user", prompt), *(turn for step in steps for turn in step)]
    environment = {"HOME": "/home/dev", "PATH": "/usr/bin:/bin", **(env or {})}
    return make_request(make_run(environment, **(flags or {})), turns=turns, **fields)


async def end(request, closing="Done.", gate=None):
    """The gate's objection, if any. The turns go on as they would in the relay."""
    request.turns.append(Turn("model", closing))
    if objection := await (gate or Gate(request.run)).finish(request):
        request.turns[-1].hidden = True
        request.turns.append(Turn("user", objection, hidden=True))
    return objection


async def sent_back(steps, closing="Done.", **options):
    return await end(task(steps, **options), closing)


def audited(request, kind="gate"):
    return [entry.detail for entry in audit.latest(request.run.ledger, 100, kind)]
