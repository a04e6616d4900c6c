"""Pinned copies of the real agents, installed from npm into a cache outside the tree."""

import fcntl
import hashlib
import json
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
}
# npm 11 runs no install script unless it is allowed, and these four put their programs in place with one.
INSTALL_SCRIPTS = ("bun", "node", "@anthropic-ai/claude-code", "opencode-ai")


def install(agent):
    """The folder that holds the agent's command. It needs the registry only the first time."""
    manifest = json.dumps(
        {"dependencies": PACKAGES[agent], "allowScripts": dict.fromkeys(INSTALL_SCRIPTS, True)}
    )
    folder = CACHE / f"{agent}-{hashlib.sha256(manifest.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            (folder / "package.json").write_text(manifest)
            subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)
            (folder / "installed").touch()
    return folder / "node_modules" / ".bin"
