"""Real agents finish their work with a provider that refuses our tools."""

import pytest

from support.agents import Agent
from support.provider import Http, shell

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_task_is_done_and_the_user_is_told_once(name, workspace, provider):
    respond, error = provider.respond, Http(400, {"error": {"message": "Bad Request"}})
    provider.respond = lambda request: error if b"sidecar_recall" in request.content else respond(request)
    provider.script(shell("echo one"), shell("sudo id"), shell("echo two > two.txt"), "Finished.")
    done = Agent(name, workspace).run("Start", env={"SIDECAR_CAVEMAN": "full", "SIDECAR_GATE": "off"})
    assert (workspace.project / "two.txt").read_text() == "two\n"
    assert provider.requests[2].results[-1].text.startswith("Not run")
    assert "# Caveman" in provider.requests[-1]
    assert done.stderr.count("refused our version") == 1
