"""A budget ends a real agent's run between turns, and the conversation can then be resumed."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support.agents import AGENTS, Agent
from support.provider import Reply, Think, shell

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", AGENTS)
def test_a_run_ends_at_its_budget_and_is_resumed(name, workspace, provider):
    provider.binds = True
    agent, receipt = Agent(name, workspace), workspace.home / "receipt.json"
    provider.script(Reply([Think(), shell("echo paid-for > work.txt; echo ran")], output_tokens=20_000))
    ended = agent.attempt("Start", sidecar_flags=["--budget", "0.02", "--receipt", str(receipt)])
    assert (ended.returncode, len(provider.requests), provider.refused) == (4, 1, [])
    assert "the budget of $0.02 is used up" in ended.stdout
    written = json.loads(receipt.read_text())
    assert (written["ended_by"], written["changed"]) == ("budget", ["work.txt"])
    assert written["cost_usd"] > 0.02

    provider.script("Finished.")
    assert "Finished." in agent.run("Go on", resume=True, sidecar_flags=["--budget", "5"]).stdout
    assert "ran" in provider.requests[-1].results[0].text


def test_in_a_terminal_the_person_is_asked(workspace, provider):
    provider.script(Reply([shell("echo ran")], output_tokens=20_000), "All finished.")
    with Agent("pi", workspace).on_terminal("Start", sidecar_flags=["--budget", "0.02"]) as terminal:
        terminal.expect(r"Spend up to \$0.02 more")
        assert len(provider.requests) == 1
        terminal.expect("then Enter")
        terminal.send("1\r")
        terminal.expect("All finished")


def test_the_manuals_ci_job(workspace, provider):
    manual = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()
    flags = shlex.split(
        re.search(r"sidecar run (.*)", manual)[1].replace("$RUNNER_TEMP", str(workspace.home))
    )
    (workspace.project / "Makefile").write_text("test:\n\ttest -f fixed\n")
    provider.script(shell("echo 1 > begun; touch ~/outside"), "Done.", shell("echo 1 > fixed"), "Done now.")
    Agent("claude", workspace).run("Fix it", sidecar_flags=flags)
    written = json.loads((workspace.home / "receipt.json").read_text())
    assert (written["gate"]["verdict"], written["changed"]) == ("accepted", ["begun", "fixed"])
    assert written["cost_usd"] > written["safety_usd"] > 0
    assert not (workspace.home / "outside").exists()


def test_in_a_terminal_a_loop_is_paused_for_the_person(workspace, provider):
    provider.script(*[shell("cat missing.txt")] * 12, "Going on.", *[shell("cat lost.txt")] * 12)
    with Agent("pi", workspace).on_terminal("Start") as terminal:
        terminal.expect("`cat missing.txt` gave the same result 12 times")
        terminal.expect("then Enter")
        terminal.send("1\r")
        terminal.expect("Going on")
        terminal.send("More\r")
        terminal.expect("`cat lost.txt` gave the same result 12 times")
        terminal.expect("then Enter")
        terminal.send("3\r")
        terminal.expect("has stopped here")
    assert len(provider.requests) == 25
