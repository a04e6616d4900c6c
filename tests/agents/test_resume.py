"""Resuming a session that the sidecar changed, against a model that binds its history."""

import pytest

from support.agents import AGENTS, Agent
from support.provider import Think, shell
from support.scenes import assert_history_only_grows

pytestmark = pytest.mark.agents

BINDING_MODELS = dict.fromkeys(("omp", "pi", "opencode"), "anthropic/claude-opus-5-5")


@pytest.mark.parametrize("name", AGENTS)
def test_resume_with_the_sidecar_and_without(name, workspace, provider):
    provider.binds = True
    agent = Agent(name, workspace, BINDING_MODELS.get(name))
    provider.script(
        [Think(), shell("sudo id")], [Think("Again."), shell("echo one")], [Think("End."), "First."]
    )
    first = agent.run("Start", env={"SIDECAR_CAVEMAN": "full"})

    provider.script([Think("Back."), shell("echo two")], "Second.")
    assert "Second." in agent.run("Go on", resume=True, env={"SIDECAR_CAVEMAN": "full"}).stdout
    assert_history_only_grows(provider.requests)

    provider.script("Third.")
    bare = agent.attempt("Go on alone", resume=True, bare=True)
    print(name, "BARE", bare.returncode, len(provider.refused), repr(bare.stdout[-200:]), first.stderr[-300:])
