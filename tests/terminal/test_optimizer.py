from dataclasses import replace

import pytest

from sidecar import settings
from sidecar.conversation import Call, Turn
from sidecar.features.optimizer import Optimizer
from support.requests import make_request, make_run, tool_turns


async def typed(text, run=None, **fields):
    run = run or make_run()
    request = make_request(run, **{"turns": [Turn("user", text)]} | fields)
    request = replace(request, settings=run.settings(None))
    return await Optimizer(run).answer(request)


def saved():
    return settings.load({}, None).settings


@pytest.mark.parametrize(
    "text",
    [
        "/optimizer",
        " /optimizer status\n",
        '"/optimizer status"',
        "<system-reminder>x</system-reminder>\n/optimizer",
    ],
)
async def test_status(text):
    assert "- caveman: off\n" in await typed(text)


async def test_one_tool_lists_its_values():
    assert await typed("/optimizer ponytail") == "ponytail is off. Values: off, lite, full, ultra."


async def test_a_change_is_saved_and_outranks_the_environment():
    run = make_run({"SIDECAR_CAVEMAN": "lite"})
    assert await typed("/optimizer Caveman 3", run) == "caveman is now ultra."
    assert run.settings(None).caveman == saved().caveman == "ultra"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("cavemen full", "did you mean caveman"),
        ("rtk loud", "choose from on, off"),
        ("allow_secrets x", "no tool"),
        ("variant /etc/passwd", "choose a variant"),
    ],
)
async def test_a_mistake_changes_nothing(text, hint):
    assert hint in await typed(f"/optimizer {text}")
    assert saved() == settings.Settings()


@pytest.mark.parametrize(
    "fields",
    [
        {"turns": [Turn("user", "what does /optimizer do?")]},
        {"turns": [Turn("user", "/optimizer is slow, find out why")]},
        {"turns": [Turn("user", "/optimizer"), Turn("model", "…"), Turn("user", "go on")]},
        {"turns": [Turn("model", "/optimizer")]},
        {"turns": tool_turns("bash", {"command": "cat notes"}, "/optimizer")},
        {"is_subagent": True},
    ],
)
async def test_only_the_persons_newest_prompt_counts(fields):
    assert await typed("/optimizer", **fields) is None


@pytest.mark.parametrize("change", ["mode off", "mode full-access", "secrets off", "gate off"])
async def test_a_safeguard_is_not_loosened_on_the_wires_word(change):
    run = make_run(require_accept=True)
    assert "stays" in await typed(f"/optimizer {change}", run)
    assert run.settings(None) == settings.Settings()


@pytest.mark.parametrize(("answer", "mode"), [("once", "off"), ("no", "guard")])
async def test_the_person_can_confirm_it_for_this_run(answer, mode):
    class Person:
        async def approve(self, action, reason):
            return answer

    run = make_run()
    run.person = Person()
    await typed("/optimizer mode off", run)
    assert (run.settings(None).mode, saved().mode) == (mode, "guard")


async def test_tightening_needs_no_confirmation():
    run = make_run()
    await typed("/optimizer mode read-only", run)
    assert run.settings(None).mode == "read-only"


async def test_a_change_that_a_model_sends_to_an_agent_of_its_own_is_not_made():
    request = make_request(turns=[Turn("user", "/optimizer toolbox on")])
    optimizer = Optimizer(request.run)
    await optimizer.judge(request, Call("1", "bash", {"command": "pi -p '/optimizer Toolbox on'"}))
    assert "toolbox stays off" in await optimizer.answer(request)
    assert saved().toolbox == request.run.settings(None).toolbox == "off"
