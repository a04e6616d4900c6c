"""A run and a context for testing one feature alone."""

from sidecar.conversation import Call, Result, Turn
from sidecar.features.base import Context
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.run import Run
from sidecar.settings import Settings


def make_run(env=None, *, nursery=None, ledger=None, **registration):
    registration = Registration(
        token="token", env={"ENGRAM_HTTP_URL": "off"} | (env or {"HOME": "/home/dev"}), **registration
    )
    return Run(registration, ledger or Ledger(None), nursery)


async def no_model(system, prompt, **options):
    raise AssertionError("the model was asked")


def make_context(run=None, *, settings=None, **fields):
    """`settings` is a dict of the keys that differ from their defaults."""
    defaults = {
        "project": None,
        "folder": fields.get("project"),
        "agent": "generic",
        "dialect": "anthropic",
        "host": "api.anthropic.com",
        "model": "claude-sonnet-4-6",
        "binds_history": False,
        "purpose": "loop",
        "is_subagent": False,
        "wants_json": False,
        "session": None,
        "system": "You are a coding agent.",
        "agent_tools": ("bash", "read", "write", "edit"),
        "cache_seconds": 300,
        "redact": lambda text: text,
        "ask_model": no_model,
        "id": "c0ffee0123456789",
    }
    return Context(run=run or make_run(), settings=Settings(**(settings or {})), **defaults | fields)


def tool_turns(name, args, output, *, call_id="call_1", is_error=False):
    """The two turns of one tool call."""
    call = Call(call_id, name, args)
    result = Result(call, output, output, is_error, key=call_id)
    return [Turn("model", calls=[call]), Turn("user", results=[result])]
