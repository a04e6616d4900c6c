"""A subagent is a conversation of its own, under the same rules."""

import threading

import pytest

from support.agents import Agent
from support.provider import Call, Stall, Think, shell
from support.scenes import assert_history_only_grows, made_up_key

pytestmark = pytest.mark.agents

ERRAND = "Look at the settings for me."
DELEGATIONS = {
    "omp": Call("task", {"i": "Delegating", "context": "A shop.", "tasks": [{"task": ERRAND}]}),
    "claude": Call(
        "Agent",
        {
            "description": "Look",
            "prompt": ERRAND,
            "subagent_type": "general-purpose",
            "run_in_background": False,
        },
    ),
    "codex": Call("spawn_agent", {"task_name": "look", "message": ERRAND}, namespace="collaboration"),
    "gemini": Call("invoke_agent", {"agent_name": "generalist", "prompt": ERRAND}),
    "opencode": Call("task", {"description": "Look", "prompt": ERRAND, "subagent_type": "general"}),
}
REPORTS = {"omp": Call("yield", {"data": "Seen."}), "gemini": Call("complete_task", {"result": "Seen."})}


def is_subagent(request):
    return "x-openai-subagent" in request.headers or any(ERRAND in text for text in request.user_texts)


@pytest.mark.parametrize("name", DELEGATIONS)
def test_a_subagent_is_guarded_and_keeps_its_own_history(name, workspace, provider):
    key, reported = made_up_key(), threading.Event()
    (workspace.project / "app.conf").write_text(f"STRIPE_KEY={key}\n")

    def report(request):
        reported.set()
        return REPORTS.get(name, "Seen.")

    parent = iter([[Think(), shell("sudo whoami")], [Think("Delegate."), DELEGATIONS[name]]])
    child = iter([[Think("Child."), shell("sudo id")], [Think("Read."), shell("cat app.conf")], report])
    provider.binds = True
    provider.default = lambda request: next(
        child if is_subagent(request) else parent, [Stall(reported), "Done."]
    )
    assert "Done." in Agent(name, workspace).run("Have the settings looked at").stdout

    own = [request for request in provider.requests if not is_subagent(request)]
    delegated = [request for request in provider.requests if is_subagent(request)]
    assert_history_only_grows(own)
    assert_history_only_grows(delegated)
    stopped, settings = delegated[2].results[-2:]
    assert "sudo" in stopped.text
    assert "[SECRET:" in settings.text
    assert "sudo whoami" in own[-1]
    assert "sudo id" not in own[-1]
    assert not any(key in request for request in provider.requests)
