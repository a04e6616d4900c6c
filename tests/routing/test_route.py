import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.conversation import Call
from sidecar.features.routing import TOOL, Routing, catalogue, plan
from sidecar.services.jev import Answers
from standins.jev import PATH, Jev
from standins.server import DROP, Reply
from support import provider as scripted
from support.agents import Agent
from support.requests import make_request, make_run
from support.tasks import audited

TASK = "Please:\n- investigate the slow cart\n- fix the query"
CATALOGUE = '[[model]]\nkey = "anthropic/quick"\nroles = ["fast"]\n'


async def route(jev, **args):
    request = make_request(make_run(jev.env))
    answer = await Routing(request.run).serve(request, Call("1", TOOL.name, {"task": TASK} | args))
    return json.loads(answer.text), audited(request, "route")[0]["status"]


async def test_each_tier_resolves_to_a_model():
    catalogue.file().parent.mkdir(parents=True)
    catalogue.file().write_text(CATALOGUE)
    with Jev(answers={"mode": "dag", "agent_slice_2": "smart", "model_slice_2": "slow"}) as jev:
        made, status = await route(jev)
    assert (made["mode"], made["recommendedGate"], status) == ("dag", "heavy", "success")
    assert [(s["agent"], s["model"], s["resolvedModel"], s["dependsOn"]) for s in made["slices"]] == [
        ("scout", "fast", "anthropic/quick", []),
        ("smart", "slow", "claude-sonnet-4-6", ["slice_1"]),
    ]


@pytest.mark.parametrize("fault", [Reply(401, {}), Reply(200, b"<html>"), DROP])
async def test_without_jev_the_plan_keeps_the_order_given(fault):
    with Jev() as jev:
        jev.faults[PATH] = [fault]
        made, status = await route(jev)
    assert (made["mode"], [each["agent"] for each in made["slices"]]) == ("dag", ["scout", "fast"])
    assert status == "jev_error" and "default plan" in made["rationale"]


async def test_a_huge_task_fits_and_loses_no_part():
    with Jev(answers={"mode": "parallel"}) as jev:
        made, status = await route(jev, task="".join(f"- part {n} {'字' * 900}\n" for n in range(100)))
    assert (len(made["slices"]), status) == (32, "success")
    assert "part 99" in made["slices"][-1]["change"]


LABELS = st.sampled_from([*plan.MODES, *plan.AGENTS, *plan.TIERS, " DAG ", "root", None, 3])
NAMES = st.sampled_from(["mode", *(f"{kind}_slice_{n}" for kind in ("agent", "model") for n in (1, 2, 3))])
TASKS = st.lists(st.sampled_from(["Do it:", "- read a", "1. fix b", "* ", "and c"]), min_size=1).map(
    "\n".join
)


@given(TASKS, st.dictionaries(NAMES, LABELS), st.sampled_from([None, "scout", "deep-worker", "root"]))
def test_the_plan_is_valid_whatever_is_answered(task, labels, pinned):
    made = plan.build(task, Answers({name: {"choice": label} for name, label in labels.items()}), pinned)
    ids, edges = [each.id for each in made.slices], sum(len(each.depends_on) for each in made.slices)
    shapes = {"direct": (0, False), "single": (1, False), "parallel": (2, False), "dag": (2, True)}
    assert (min(len(set(ids)), 2), edges > 0) == shapes[made.mode]
    for index, each in enumerate(made.slices):
        assert set(each.depends_on) <= set(ids[:index])
        assert each.model in plan.TIERS and each.agent in plan.PINNABLE
        assert (each.task_class == "research") == (each.agent == "scout")
        assert each.agent == pinned or pinned not in plan.PINNABLE
        assert each.target and each.change and each.acceptance


@pytest.mark.agents
def test_omp_gets_a_plan(workspace, provider):
    provider.script(scripted.Call("jev_route", {"task": TASK}), "Planned.")
    with Jev(answers={"mode": "parallel"}) as jev:
        assert "Planned." in Agent("omp", workspace).run("Plan it.", env=jev.env).stdout
    assert json.loads(provider.requests[1].results[0].text)["mode"] == "parallel"
