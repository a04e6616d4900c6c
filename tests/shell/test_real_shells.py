"""rtk and the shims, in the shells of the real agents."""

import json
import sys

import pytest

from support.agents import AGENTS, Agent
from support.provider import shell

pytestmark = pytest.mark.agents
GITS_OWN_WORDS = "Untracked files"


@pytest.fixture
def project(workspace):
    workspace.add_rtk()
    (workspace.project / "new.txt").touch()
    return workspace.project


def results(provider):
    return [result.text for result in provider.requests[-1].results]


def test_claude_codes_own_rules_still_hold(workspace, provider, project):
    workspace.run("git", "commit", "--allow-empty", "-m", "First").check_returncode()
    workspace.run("git", "init", "--bare", "remote.git").check_returncode()
    rules = {"allow": ["Bash(git status)", "Bash(git commit:*)"], "deny": ["Bash(git push:*)"]}
    (workspace.home / ".claude").mkdir()
    (workspace.home / ".claude/settings.json").write_text(json.dumps({"permissions": rules}))
    commands = ["git status", "git push remote.git main", "git status && git push remote.git main"]
    provider.script(*map(shell, commands), "Done.")
    Agent("claude", workspace, flags=[]).run("Push it", env={"SIDECAR_GATE": "off"})
    status, *pushes = results(provider)
    assert "new.txt" in status
    assert GITS_OWN_WORDS not in status
    assert all("denied" in push for push in pushes)
    assert workspace.run("git", "-C", "remote.git", "branch").stdout == ""
    assert "rtk git" not in provider.requests[-1]


@pytest.mark.parametrize("name", ["claude", "gemini", "opencode"])
def test_rtk_arrives_through_the_wrapper(workspace, provider, project, name):
    provider.script(
        shell("git status"), shell("echo 'it'\\''s' && git status"), shell("git status | cat"), "Done."
    )
    Agent(name, workspace).run("Look", env={"SIDECAR_SHRINK": "off"})
    assert all("new.txt" in text for text in results(provider))
    assert [GITS_OWN_WORDS in text for text in results(provider)] == [False, False, True]
    assert "it's" in results(provider)[1]


@pytest.mark.parametrize("name", AGENTS)
def test_a_sudo_in_a_script_is_stopped(workspace, provider, name):
    workspace.add_program("sudo", "echo as root")
    workspace.add_program("setup", "")  # not in shell, which the guard would read
    (workspace.bin / "setup").write_text(f"#!{sys.executable}\nimport os\nos.system('sudo true')\n")
    provider.script(shell(str(workspace.bin / "setup")), "Done.")
    Agent(name, workspace).run("Set it up")
    assert "sidecar: stopped sudo" in results(provider)[0]
