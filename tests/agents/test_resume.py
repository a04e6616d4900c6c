"""Resuming a session that the sidecar changed, against a model that binds its history."""

import pytest

from support.agents import AGENTS, Agent
from support.provider import Think, shell
from support.scenes import assert_history_only_grows

pytestmark = pytest.mark.agents

# Claude Code's default model binds, and omp knows no model that does.
BINDING_MODELS = dict.fromkeys(("pi", "opencode"), "anthropic/claude-opus-5-5")
REFUSED_ONCE = ("omp", "claude")  # on a bare resume; they then try again by themselves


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
    resumed = provider.requests[-1]
    assert resumed.results[0].text.startswith("Not run")
    assert resumed.system.count("# Caveman") == 1
    if name != "gemini":  # which resumes with another system prompt of its own
        assert_history_only_grows(provider.requests)

    provider.script("Third.")
    bare = agent.attempt("Go on alone", resume=True, bare=True)
    assert (bare.returncode, "Third." in bare.stdout) == (0, True)
    assert "Not run" not in provider.requests[-1]
    assert len(provider.refused) == (name in REFUSED_ONCE)
    if name in ("pi", "claude", "opencode"):
        assert f"resume with: sidecar run -- {name} --continue" in first.stderr
