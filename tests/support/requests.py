"""A run and a request for testing one feature alone."""

from collections import Counter

from sidecar.conversation import Call, Conversation, Result, Turn
from sidecar.features.base import Request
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


def make_request(run=None, *, settings=None, **fields):
    """`settings` is a dict of the keys that differ from their defaults. Others may be the conversation's."""
    own = {name: fields.pop(name) for name in ("id", "turns", "offered", "recorded") if name in fields}
    conversation = Conversation(
        **{"id": "c0ffee0123456789"} | own, added_chars=Counter(fields.pop("added_chars", {}))
    )
    ask_model = fields.pop("ask_model", no_model)
    defaults = {
        "project": None,
        "folder": fields.get("project"),
        "agent": "generic",
        "dialect": "anthropic",
        "host": "api.anthropic.com",
        "model": "claude-sonnet-4-6",
        "on_subscription": False,
        "purpose": "loop",
        "is_subagent": False,
        "wants_json": False,
        "session": None,
        "system": "You are a coding agent.",
        "agent_tools": ("bash", "read", "write", "edit"),
        "cache_seconds": 300,
        "redact": lambda text: text,
        "redact_result": lambda call, text: text,
        "unredacted": lambda: iter(()),
        "idle_seconds": None,
        "last_usage": None,
        "side_call": lambda _, system, prompt, cause, most: ask_model(
            system, prompt, cause=cause, max_tokens=most
        ),
        "conversation": conversation,
    }
    return Request(run=run or make_run(), settings=Settings(**(settings or {})), **defaults | fields)


def tool_turns(name, args, output, *, call_id="call_1", is_error=False):
    """The two turns of one tool call."""
    call = Call(call_id, name, args)
    result = Result(call, output, output, is_error, key=call_id)
    return [Turn("model", calls=[call]), Turn("user", results=[result])]
