"""What the person is told while the agent still runs."""

import json
import subprocess
import sys

from sidecar import paths
from sidecar.launch import summary
from support.port import ask
from support.workspace import SIDECAR


def break_settings(workspace):
    (workspace.home / ".config/sidecar").mkdir(parents=True)
    (workspace.home / ".config/sidecar/config.toml").write_text("mode = ")


def test_headless_a_notice_is_on_stderr_at_once_and_once(workspace, provider):
    provider.default = "Done."
    agent = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = [SIDECAR, "run", "--", sys.executable, "-c", agent]
    with subprocess.Popen(argv, env=workspace.env, cwd=workspace.project, text=True, **pipes) as launcher:
        env = json.loads(launcher.stdout.readline())
        ask(env)
        break_settings(workspace)
        ask(env)
        assert any("config.toml" in line for line in launcher.stderr)
        ask(env)
        assert "config.toml" not in launcher.communicate("\n")[1]


def test_in_a_terminal_a_notice_leaves_the_agents_screen_alone(workspace, provider, toy):
    provider.script("First.", "Second.")
    window = toy()
    window.type("one\r")
    window.wait_for("First.")
    break_settings(workspace)
    window.type("two\r")
    window.wait_for("Second.")
    window.until(lambda: "] toy" in window.screen.title and " ! " in window.screen.title)
    assert b"\x1b]9;sidecar: " in window.output
    assert window.text.split("toy agent")[1].split() == [
        "one",
        "model:",
        "First.",
        "two",
        "model:",
        "Second.",
    ]
    window.type("\x04")
    assert window.ended() == 0
    assert "config.toml" in window.text.replace("\n", "")


def test_a_hint_is_given_at_one_exit_only():
    paths.state_dir()
    assert summary.not_said_before(["no rtk"]) == ["no rtk"]
    assert summary.not_said_before(["no rtk", "no gh"]) == ["no gh"]
