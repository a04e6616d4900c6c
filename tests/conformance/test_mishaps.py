"""What a real agent gets over without the sidecar, it gets over with it."""

import pytest

from support.agents import Agent
from support.provider import Cut, Http, Reply, shell, write
from support.wires import anthropic
from support.wires.common import CONTENT_SENT

pytestmark = pytest.mark.agents


def cut_write(request):
    """The output limit comes in the middle of the arguments."""
    call = write("notes.txt", "A long line of notes.\n" * 50)(request)
    call.id = "toolu_cut"
    _, frames = anthropic.answer(request, Reply([call], truncated=True, input_tokens=9), "cut")
    frames = [frame for frame in frames if frame is not CONTENT_SENT]
    return Http(
        200, b"".join(frames[: len(frames) // 2] + frames[-3:]), {"content-type": "text/event-stream"}
    )


@pytest.mark.parametrize("name", ["omp", "pi", "opencode", "claude"])
def test_a_task_outlives_the_output_limit_a_lost_connection_and_a_rate_limit(workspace, provider, name):
    provider.script(
        cut_write,
        ["Looking.", shell("touch unjudged"), Cut()],
        ["As root, then.", shell("sudo ls")],
        Http(429, headers={"retry-after": "1"}),
        shell("touch made"),
        "It is made.",
    )
    assert "It is made." in Agent(name, workspace).run("Make it").stdout
    assert [path.name for path in workspace.project.glob("[!.]*")] == ["made"]
