"""Each real agent does one job that meets every feature, against a model that binds its history."""

import pytest

from standins.jev import Jev
from support.agents import AGENTS, Agent
from support.provider import Think, read, shell, write
from support.scenes import (
    ERROR_LINE,
    assert_history_only_grows,
    log_line,
    long_log,
    made_up_key,
    placeholder_in,
    recall,
)

pytestmark = pytest.mark.agents

KEY = made_up_key()
OTHER_DIALECTS = ("openai/gpt-5.5", "google/gemini-3.1-pro-preview", "openrouter/openai/gpt-4o")
SET_UPS = [
    *((name, None) for name in AGENTS),
    *((name, model) for name in ("omp", "pi", "opencode") for model in OTHER_DIALECTS),
    ("codex", "gpt-5.5"),  # its tools are direct, not behind JavaScript
    ("gemini", "auto"),  # a router call comes first
]


def thinking(*parts):
    return [Think(), *parts]


@pytest.mark.parametrize(("name", "model"), SET_UPS)
def test_overlay_sudo_secrets_archive_and_gate(name, model, workspace, provider):
    project = workspace.project
    (project / "app.conf").write_text(f"STRIPE_KEY={KEY}\n")
    (project / ".gitignore").write_text("staging.conf\n")
    (project / "recorded").write_text(long_log())
    (project / "build.sh").write_text("cat recorded\n")
    provider.binds = True
    provider.script(
        thinking("Trying.", shell("sudo id")),
        thinking(read(project / "app.conf")),
        lambda request: thinking(write(project / "staging.conf", f"STRIPE_KEY={placeholder_in(request)}\n")),
        thinking(shell("sh build.sh")),
        thinking(recall(grep="^step 444:"), shell("echo mixed")),  # one call is hidden, and one is real
        thinking("All done."),
        thinking(shell("echo checked")),
        thinking("Now it is checked."),
    )
    with Jev(verdicts=[False, True]) as jev:
        done = Agent(name, workspace, model).run("Set up staging", env=jev.env | {"SIDECAR_CAVEMAN": "full"})

    last = provider.requests[-1]
    stopped, settings, _, log, recalled, mixed, checked = (result.text for result in last.results)
    assert_history_only_grows(provider.requests)
    assert last.system.count("# Caveman") == 1

    assert stopped.startswith("Not run")

    assert "[SECRET:" in settings
    assert not any(KEY.encode() in request.content for request in provider.seen)
    assert (project / "staging.conf").read_text() == f"STRIPE_KEY={KEY}\n"

    assert len(log.encode()) <= 6 * 1024
    assert ERROR_LINE in log
    assert log_line(444) not in log
    assert log_line(444) in recalled
    assert "mixed" in mixed

    assert len(jev.asked) == 2
    assert "checked" in checked
    assert "Now it is checked." in done.stdout
    assert "accepted" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["omp", "pi"])
def test_rtk_on_the_wire(name, workspace, provider):
    workspace.add_rtk()
    (workspace.project / "new.txt").write_text("new\n")
    provider.binds = True
    provider.script(thinking(shell("git status")), thinking(shell("git status | cat")), "One new file.")
    Agent(name, workspace).run("What has changed?")
    filtered, piped = (result.text for result in provider.requests[-1].results)
    assert "new.txt" in filtered
    assert 'use "git add' not in filtered
    assert 'use "git add' in piped
    assert "rtk" not in str(provider.requests[-1].calls)
