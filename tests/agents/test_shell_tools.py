"""The agent's commands inherit the proxy, and must still reach the servers that they trusted before."""

import ensurepip
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.agents import AGENTS, Agent
from support.provider import Http, shell

pytestmark = pytest.mark.agents

COMMIT = "1" * 40
# The mock answers for every host name. pip and npm are not on PATH, which Codex's login shell sets anew.
FETCHES = {
    "git ls-remote https://git.example/shop.git": COMMIT,
    "./pip index versions shop --index-url https://pypi.example/simple": "7.1",
    "./npm view shop version --registry https://npm.example/registry --fetch-retries 0": "7.2.0",
    "curl -sS https://files.example/readme": "from a file server",
    "curl -sS https://api.anthropic.com/readme": "from a file server",  # a model host, so the sidecar's CA
}
PAGES = {
    "/info/refs": Http(200, f"{COMMIT}\trefs/heads/main\n".encode(), {"content-type": "text/plain"}),
    "/simple/shop/": Http(
        200, b'<a href="shop-7.1.tar.gz">shop-7.1.tar.gz</a>', {"content-type": "text/html"}
    ),
    "/registry/shop": Http(
        200, {"name": "shop", "dist-tags": {"latest": "7.2.0"}, "versions": {"7.2.0": {"version": "7.2.0"}}}
    ),
    "/readme": Http(200, b"from a file server"),
}


@pytest.mark.parametrize("name", AGENTS)
def test_git_pip_npm_and_curl(name, workspace, provider):
    (pip,) = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
    (workspace.project / "pip").write_text(f'#!/bin/sh\nexec {sys.executable} {pip}/pip "$@"')
    (workspace.project / "pip").chmod(0o755)
    (workspace.project / "npm").symlink_to(shutil.which("npm"))
    workspace.env |= dict.fromkeys(("GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"), str(provider.ca_file))
    workspace.env["NPM_CONFIG_GLOBALCONFIG"] = os.devnull  # the machine's own may name other roots
    provider.routes = {ending: lambda request, page=page: page for ending, page in PAGES.items()}
    provider.script(*map(shell, FETCHES), "Fetched.")
    agent = Agent(name, workspace)
    if name == "codex":
        agent.flags += ["-c", "sandbox_workspace_write.network_access=true"]
    agent.run("Fetch them")
    for expected, result in zip(FETCHES.values(), provider.requests[-1].results, strict=True):
        assert expected in result.text
