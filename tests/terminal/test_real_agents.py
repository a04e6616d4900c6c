"""Real agents, interactive, in a real terminal."""

import contextlib

import pytest

from support.agents import Agent
from support.provider import shell
from support.window import Window

pytestmark = pytest.mark.agents


@contextlib.contextmanager
def seated(name, workspace, **env):
    with Agent(name, workspace).on_terminal(env=env) as child:
        window = Window(child)
        window.until(lambda: "sonnet" in window.text.lower())
        yield window


def lasting_modes(window):
    """All but those that an agent switches for each frame."""
    return window.screen.mode - {mode << 5 for mode in (7, 25, 2026)}  # pyte shifts private modes


def say(window, prompt):
    """Returns the modes that the terminal was in."""
    window.type(prompt)
    window.wait_for(prompt)
    modes = lasting_modes(window)
    window.type("\r")
    return modes


@pytest.mark.parametrize("name", ["omp", "pi", "opencode"])
def test_an_approval(workspace, provider, name):
    provider.script(shell("touch made"), shell("touch refused"), "All over.")
    with seated(name, workspace, SIDECAR_MODE="ask") as window:
        modes = say(window, "make the files")
        while not provider.requests:  # pi ignores Enter while it starts
            window.read(1)
            if "Startup is still in progress" in window.text:
                window.type("\r")
        window.wait_for("allow this?")
        window.answer("1\r")
        window.until(lambda: "allow this?" in window.text and "touch refused" in window.text)
        window.answer("3\r")
        window.wait_for("All over.")
        window.until(lambda: lasting_modes(window) == modes)
        assert [file.name for file in workspace.project.glob("[mr]*")] == ["made"]
        window.type("\x04")
        assert window.ended() == 0
        assert "1 command stopped" in window.text


def test_the_hotkey_and_optimizer_with_omp(workspace, provider):
    provider.script("First reply.", "Second reply.")
    with seated("omp", workspace) as window:
        say(window, "first prompt")
        window.wait_for("First reply.")
        window.type("\x1c")
        window.answer("cave\rultra\r")
        window.wait_for("caveman is now ultra")
        window.type("\x1b")
        window.until(lambda: "First reply." in window.text and window.screen.title.startswith("[Cv "))
        say(window, "/optimizer caveman")
        window.wait_for("caveman is ultra")
        say(window, "second prompt")
        window.wait_for("Second reply.")
    before, after = provider.requests
    assert after.system == before.system
    assert len(after.user_texts[-1]) > len("second prompt")
