"""Installed outside the checkout, `run` and `demo` work. It needs uv and a package index, or a warm cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import shell

ROOT = Path(__file__).parents[2]
CLIENT = """
import httpx
tools = [{"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]
messages = [{"role": "user", "content": "Hi"}]
body = {"model": "claude-sonnet-4-6", "max_tokens": 9, "tools": tools, "messages": messages}
print(httpx.post("https://api.anthropic.com/v1/messages", json=body, timeout=60).json()["content"][0]["text"])
raise SystemExit(7)
"""

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")


def run(*argv, cwd, env=None):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """What a clone would have, if the working tree were committed."""
    folder = tmp_path / "source"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def test_run_and_demo(source, workspace, provider, tmp_path):
    run("uv", "build", "--out-dir", tmp_path / "dist", cwd=source)  # by way of the source archive
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(workspace.bin)}
    run("uv", "tool", "install", "--python", sys.executable, wheel, cwd=tmp_path, env=places)
    shutil.rmtree(source)

    provider.script(shell("sudo id"), "Hello.")
    python = tmp_path / "tools/agent-sidecar/bin/python"
    done = workspace.run("sidecar", "run", "--", python, "-c", CLIENT, env={"SIDECAR_CAVEMAN": "full"})
    assert (done.returncode, done.stdout) == (7, "Hello.\n"), done.stderr
    assert "# Caveman" in provider.requests[0].system

    demo = workspace.run("sidecar", "demo")
    assert demo.returncode == 0, demo.stdout + demo.stderr
