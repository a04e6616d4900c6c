"""The mock provider itself: the other suites prove nothing unless it refuses bad histories."""

import pytest

from support.clients import CLIENTS, Anthropic, Gemini, Responses
from support.provider import Think, shell


def after_a_call(kind, provider):
    provider.binds = True
    provider.script([Think(), shell("ls")], [Think("More."), "Listed."])
    provider.default = "Accepted."
    client = kind(provider.proxy_env, stream=True)
    client.say("List")
    return client


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_call_needs_its_result(kind, provider):
    client = after_a_call(kind, provider)
    with pytest.raises(client.error):
        client.say("Never mind")
    assert len(provider.refused) == 1


def reword_the_prompt(client):
    client.history[0]["content"] = "Something else"


def add_a_tool(client):
    client.tools = client.tools | {"extra": {"type": "object"}}


def repeat_a_tool(client):
    client.extra = {"tools": [{"name": "bash", "input_schema": {}}] * 2}


def edit_a_thought(client):
    client.history[1]["content"][0].thinking = "Something else."


def mark_five_blocks(client):
    client.extra = {"system": [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}] * 5}


def drop_a_follower(client):
    client.history.pop()


def drop_a_signature(client):
    client.history[1].parts[-1].thought_signature = None
    client.history.pop()


@pytest.mark.parametrize(
    ("kind", "damage", "reason"),
    [
        (Anthropic, reword_the_prompt, "bound to a different conversation"),
        (Anthropic, add_a_tool, "bound to a different conversation"),
        (Anthropic, repeat_a_tool, "must be unique"),
        (Anthropic, edit_a_thought, "Invalid `signature`"),
        (Anthropic, mark_five_blocks, "maximum of 4"),
        (Responses, drop_a_follower, "required following item"),
        (Gemini, drop_a_signature, "missing a thought_signature"),
    ],
)
def test_a_damaged_history_is_refused(kind, damage, reason, provider):
    client = after_a_call(kind, provider)
    assert client.answer("a b").text == "Listed."
    damage(client)
    with pytest.raises(client.error, match=reason):
        client.ask() if kind is Gemini else client.say("Go on")
