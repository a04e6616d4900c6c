"""Routes, cache marks, effort, and which strings of a request may be changed."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar import models
from sidecar.dialects import routes
from sidecar.dialects.base import Marks
from sidecar.dialects.strings import map_strings
from sidecar.features.effort import level_for


@pytest.mark.parametrize(
    ("path", "dialect", "kind", "model"),
    [
        ("/anthropic/v1/messages?beta=true", "anthropic", "generate", ""),
        ("/v1/messages/count_tokens", "anthropic", "count", ""),
        ("/publishers/anthropic/models/claude-x@1:streamRawPredict", "anthropic", "generate", "claude-x@1"),
        ("/openai/deployments/mine/chat/completions?api-version=1", "openai_chat", "generate", "mine"),
        ("/backend-api/codex/responses", "openai_responses", "generate", ""),
        ("/v1/responses/compact", "openai_responses", "compact", ""),
        ("/v1beta/models/gemini-3%3AstreamGenerateContent?alt=sse", "gemini", "generate", "gemini-3"),
        ("/v1internal:countTokens", "gemini", "count", ""),
    ],
)
def test_the_end_of_the_path_decides(path, dialect, kind, model):
    route = routes.route_of(f"https://host{path}")
    assert (route.dialect.name, route.kind, route.model) == (dialect, kind, model)


def lifetimes(request):
    blocks = [*request["tools"], *request["system"], *(b for m in request["messages"] for b in m["content"])]
    return [
        block["cache_control"].get("ttl", "5m") for block in [*blocks, request] if "cache_control" in block
    ]


@given(
    marked=st.sets(st.integers(0, 10), max_size=4),
    for_an_hour=st.integers(0, 4),
    after=st.none() | st.integers(0, 6),
    until=st.integers(0, 6),
)
def test_moved_marks_stay_within_the_providers_rules(marked, for_an_hour, after, until):
    blocks = [{"type": "text", "text": str(number)} for number in range(10)]
    messages = [{"role": "user", "content": [block]} for block in blocks[3:]]
    request = {"tools": blocks[:1], "system": blocks[1:3], "messages": messages}
    for rank, at in enumerate(sorted(marked)):
        [*blocks, request][at]["cache_control"] = {"ttl": "1h" if rank < for_an_hour else "5m"}
    before = copy.deepcopy(request)
    moved = routes.ANTHROPIC.with_marks(request, Marks(() if after is None else (after,), until))
    at = [at for at, message in enumerate(moved["messages"]) if "cache_control" in message["content"][0]]
    assert request == before
    assert len(lifetimes(moved)) <= 4
    assert lifetimes(moved) == sorted(lifetimes(moved))  # an hour never follows five minutes
    assert at[-1] == until
    assert after is None or after > until or after in at
    assert set(
        lifetimes(routes.ANTHROPIC.with_marks(request, Marks(() if after is None else (after,), until, "1h")))
    ) == {"1h"}


def test_signed_reasoning_and_media_are_left_alone_but_a_tools_own_json_is_not():
    untouched = [
        {"type": "thinking", "thinking": "a", "signature": "a"},
        {"type": "image", "source": {"type": "base64", "data": "a"}},
        {"type": "input_image", "image_url": "data:image/png;base64,a"},
        {"type": "reasoning", "summary": [{"text": "a"}], "encrypted_content": "a"},
        {"text": "a", "thought": True},
    ]
    assert map_strings(untouched, lambda _, text: text.upper()) is untouched
    calls = [{"id": "a", "input": {"id": "a", "signature": "a"}}, {"arguments": '{"name": "a\\n"}'}]
    assert map_strings(calls, lambda _, text: text.upper()) == [
        {"id": "a", "input": {"id": "A", "signature": "A"}},
        {"arguments": '{"name":"A\\n"}'},
    ]


@pytest.mark.parametrize(
    ("model", "binds"),
    [
        ("claude-sonnet-4-6", False),
        ("claude-opus-5", False),
        ("us.anthropic.claude-3-7-sonnet-20250219", False),
        ("anthropic/claude-opus-5.5", True),
        ("claude-fable-5-2", True),
        ("claude-lyric-7", True),
        ("gpt-5.5", False),
    ],
)
def test_which_models_bind_their_history(model, binds):
    assert models.family_of(model).binds_history is binds


@pytest.mark.parametrize(
    ("model", "wanted", "level"),
    [
        ("claude-opus-5-6", "none", "low"),
        ("claude-opus-5-6", "auto", "high"),
        ("claude-sonnet-4-6", "xhigh", "high"),
        ("claude-sonnet-4-6", "auto", "medium"),
        ("claude-haiku-4-5", "high", None),
        ("gpt-4o", "high", None),
        ("gpt-5.5", "minimal", "low"),
        ("gpt-5.5", "off", None),
        ("gemini-2.5-pro", "none", "minimal"),
        ("gemini-3-pro-preview", "medium", "high"),
    ],
)
def test_effort_is_the_nearest_level_that_the_model_takes(model, wanted, level):
    assert level_for(model, wanted) == level


@pytest.mark.parametrize(
    ("dialect", "request_", "changed"),
    [
        (
            routes.ANTHROPIC,
            {"output_config": {"format": 1}},
            {"output_config": {"format": 1, "effort": "low"}},
        ),
        (routes.CHAT, {}, {"reasoning_effort": "low"}),
        (routes.CHAT, {"temperature": 0}, {}),
        (routes.CHAT, {"reasoning": {"max_tokens": 9}}, {"reasoning": {"effort": "low"}}),
        (
            routes.RESPONSES,
            {"reasoning": {"summary": "auto"}},
            {"reasoning": {"summary": "auto", "effort": "low"}},
        ),
        (
            routes.GEMINI,
            {"generationConfig": {"thinkingConfig": {"thinkingBudget": -1, "includeThoughts": True}}},
            {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True}}},
        ),
    ],
)
def test_effort_goes_into_each_dialects_own_parameter(dialect, request_, changed):
    assert dialect.with_effort(request_, "low", None) == request_ | changed


@pytest.mark.parametrize(
    "value",
    [
        {"input_schema": {"properties": {"headers": {"default": "secret"}}}},
        {"parameters": {"properties": {"name": {"description": "secret"}}}},
        {"type": "tool_search_call", "arguments": {"name": "secret"}},
        {"type": "local_shell_call", "action": {"env": {"authorization": "secret"}}},
        {"prompt": {"variables": {"name": "secret"}}},
        {"url": "data:text/plain,secret"},
        {"type": "file", "file": {"file_data": "secret, as plain text"}},
        {"type": "code_interpreter_call", "result": "secret"},
    ],
)
def test_no_name_of_a_field_hides_a_text(value):
    assert "secret" not in str(map_strings(value, lambda _, text: text.upper()))


def test_what_the_provider_issued_is_left_alone():
    keys = [
        "previous_message_id",
        "approval_request_id",
        "encrypted_stdout",
        "reasoning_opaque",
        "fingerprint",
    ]
    issued = [dict.fromkeys(keys, "a"), {"type": "image_generation_call", "result": "a"}]
    issued.append({"file_data": "data:application/pdf;base64,a"})
    assert map_strings(issued, lambda _, text: text.upper()) is issued


def test_a_shell_that_arrives_later_in_the_history_is_seen():
    later = {"type": "additional_tools", "tools": [{"type": "function", "name": "bash"}]}
    assert routes.RESPONSES.tool_names({"input": [{"role": "user", "content": "Go."}, later]}) == ["bash"]
