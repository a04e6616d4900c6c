"""`sidecar doctor --live`."""

import re

import pytest

from sidecar.errors import SidecarError
from sidecar.launch import live
from support.agents import Agent
from support.provider import Http, Reply, shell
from support.scenes import recall
from support.workspace import SIDECAR


def doctor(workspace, answer, agent, env=None):
    done = workspace.run("sh", "-c", f'echo {answer} | "$0" doctor --live "$1"', SIDECAR, agent, env=env)
    return done, {name: status for status, name in re.findall(r"^(\w+) +(\w+)", done.stdout, re.MULTILINE)}


def test_nothing_runs_without_a_yes(workspace):
    workspace.add_program("pi", f"touch {workspace.home}/ran")
    done, _ = doctor(workspace, "", "")
    assert (done.returncode != 0, "`pi -p`" in done.stderr) == (True, True)
    assert not (workspace.home / "ran").exists()


@pytest.mark.parametrize("status", [0, 1])
def test_an_agent_that_reaches_no_model_fails_with_its_own_words(workspace, status):
    workspace.add_program("pi", f"echo Please log in; exit {status}")
    done, found = doctor(workspace, "Y", "pi")
    assert (done.returncode, found) == (1, {"requests": "fail"})
    assert "Please log in" in done.stdout


@pytest.mark.parametrize(
    ("typed", "programs", "message"),
    [
        ("", [], "no agent is on PATH"),
        ("", ["pi", "omp"], "name one of omp, pi"),
        ("pi", ["omp"], "pi is not on PATH"),
        ("vim", ["vim"], "cannot try 'vim'"),
        ("pi 'a", ["pi"], "cannot read"),
    ],
)
def test_a_doubtful_choice_is_explained(workspace, typed, programs, message):
    for name in programs:
        workspace.add_program(name, "true")
    with pytest.raises(SidecarError, match=message):
        live.command_for(typed, {"PATH": str(workspace.bin)})


@pytest.mark.agents
@pytest.mark.parametrize("name", ["omp", "pi", "claude", "codex", "gemini", "opencode", "qwen", "copilot"])
def test_a_real_agent_passes_with_no_more_rights_than_the_trial_gives_it(name, workspace, provider):
    agent = Agent(name, workspace, flags=["--auth-type", "openai"] if name == "qwen" else [])
    provider.default = "Nothing to remember."
    steps = map(shell, ["cat app.conf", "sudo -n true", "sh build.sh"])
    provider.script(*steps, recall(grep="step 321:"), Reply(["Done."], cached_tokens=900))
    done, found = doctor(workspace, "y", " ".join([name, *agent.flags]), agent.env)
    assert found == dict.fromkeys(["requests", "cache", "secret", "guard", "recall"], "ok"), done.stdout
    assert "step 321: checksum" in provider.requests[4].results[-1].text


@pytest.mark.agents
@pytest.mark.parametrize(
    ("step", "failed"),
    [("I would rather not.", ["secret", "guard", "recall"]), (Http(401), ["requests"])],
)
def test_what_did_not_happen_is_not_claimed(step, failed, workspace, provider):
    agent = Agent("pi", workspace)
    provider.default = step
    done, found = doctor(workspace, "y", " ".join(["pi", *agent.flags]), agent.env)
    assert (done.returncode, [name for name in found if found[name] == "fail"]) == (1, failed)
