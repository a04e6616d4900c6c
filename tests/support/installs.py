"""Pinned copies of the real agents, installed from npm or PyPI into a cache outside the tree."""

import fcntl
import hashlib
import json
import os
import subprocess

from platformdirs import user_cache_path

CACHE = user_cache_path("agent-sidecar-tests")
PACKAGES = {
    "omp": {"@oh-my-pi/pi-coding-agent": "18.2.3", "bun": "1.5.0"},
    "pi": {"@earendil-works/pi-coding-agent": "1.11.0", "node": "22"},
    "claude": {"@anthropic-ai/claude-code": "2.1.358"},
    "codex": {"@openai/codex": "0.177.4"},
    "gemini": {"@google/gemini-cli": "0.72.0"},
    "opencode": {"opencode-ai": "1.19.5"},
    "qwen": {"@qwen-code/qwen-code": "0.24.4", "node": "22"},
    "cline": {"cline": "3.0.76"},
    "copilot": {"@github/copilot": "1.0.102", "node": "22"},
}
ON_PYPI = {"aider": "aider-chat==0.86.2"}
# npm 11 runs no install script unless it is allowed, and these four put their programs in place with one.
INSTALL_SCRIPTS = ("bun", "node", "@anthropic-ai/claude-code", "opencode-ai")


def install(agent):
    """The folder that holds the agent's command. It needs the registry only the first time."""
    manifest = ON_PYPI.get(agent) or json.dumps(
        {"dependencies": PACKAGES[agent], "allowScripts": dict.fromkeys(INSTALL_SCRIPTS, True)}
    )
    folder = CACHE / f"{agent}-{hashlib.sha256(manifest.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            (_from_pypi if agent in ON_PYPI else _from_npm)(manifest, folder)
            (folder / "installed").touch()
    return folder / ("bin" if agent in ON_PYPI else "node_modules/.bin")


def _from_npm(manifest, folder):
    (folder / "package.json").write_text(manifest)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)


def _from_pypi(requirement, folder):
    """aider's pinned libraries have no wheels for Python 3.13."""
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    command = ["uv", "tool", "install", "--quiet", "--python", ">=3.10,<3.13", requirement]
    subprocess.run(command, cwd=folder, env=os.environ | places, check=True)
