"""Budgets that span several real runs: those that go on at once, and those inside another."""

import json
import shlex

from support.clients import Anthropic
from support.port import ASKS_ONCE
from support.script import Reply
from support.workspace import SIDECAR

DEAR = Reply(["Done."], output_tokens=20_000)


def test_two_runs_at_once_share_the_days_budget(workspace, provider):
    provider.default, env = DEAR, {"SIDECAR_DAILY_BUDGET": "0.05"}
    with workspace.running(env=env) as one, workspace.running(env=env) as other:
        first, second = Anthropic(one, stream=True), Anthropic(other, stream=True)
        assert first.say("Work").text == "Done."
        assert "daily budget of $0.05 is used up" in first.say("More").text
        assert "daily budget of $0.05 is used up" in second.say("Other work").text
        first.http.close()
        second.http.close()
    assert len(provider.requests) == 1


def test_nested_runs_spend_the_outer_runs_budget(workspace, provider):
    provider.default = DEAR
    nested = shlex.join([SIDECAR, "run", "--budget", "100", "--", *ASKS_ONCE])
    flags, agent = ["--budget", "0.05", "--receipt", "r.json"], ["sh", "-c", f"{nested}; {nested}"]
    done = workspace.sidecar("run", *flags, "--", *agent, env={"ANTHROPIC_BASE_URL": provider.url})
    assert (done.returncode, len(provider.requests)) == (4, 1)
    assert "the outer budget of $0.05 is used up" in done.stderr
    assert json.loads((workspace.project / "r.json").read_text())["cost_usd"] > 0.05
