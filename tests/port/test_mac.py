"""The branches that a Mac takes, against stand-ins for its programs."""

import os
import plistlib
import signal
import sys
from pathlib import Path

import httpx
import pytest
import trustme
import truststore

from sidecar import cli, outbound
from sidecar.launch import trust
from support.port import ANTHROPIC, request_body, unused_port

# It starts what the agent's file names, as launchd would.
LAUNCHCTL = f"""echo "$*" >> "$HOME/calls"
[ "$1" = bootstrap ] || exit 0
exec {sys.executable} -c '
import plistlib, subprocess, sys
argv = plistlib.load(open(sys.argv[1], "rb"))["ProgramArguments"]
print(subprocess.Popen(argv, stdout=-3, stderr=-3).pid)' "$3" > "$HOME/pid"
"""


@pytest.fixture(autouse=True)
def on_a_mac(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")


def test_the_service_is_a_launchd_agent(workspace, monkeypatch):
    workspace.add_program("launchctl", LAUNCHCTL)
    with unused_port() as port:
        monkeypatch.setenv("SIDECAR_PORT", str(port))
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, workspace.env[name])
    file = workspace.home / "Library/LaunchAgents/local.sidecar.plist"
    try:
        assert [cli.main(["service", action]) for action in ("install", "status")] == [0, 0]
    finally:
        os.kill(int((workspace.home / "pid").read_text()), signal.SIGKILL)
    agent = plistlib.loads(file.read_bytes())
    assert (agent["KeepAlive"], agent["EnvironmentVariables"]["XDG_STATE_HOME"]) == (
        True,
        os.environ["XDG_STATE_HOME"],
    )
    assert (cli.main(["service", "uninstall"]), file.exists()) == (0, False)
    assert (workspace.home / "calls").read_text().endswith(f"bootout gui/{os.getuid()}/local.sidecar\n")


async def test_providers_are_verified_by_the_system_and_the_users_own_roots(provider, monkeypatch):
    monkeypatch.setattr(outbound, "keep_alive", lambda *_, **__: None)
    provider.script("Done.")
    assert isinstance(outbound.trust(provider.proxy_env), truststore.SSLContext)
    reply = await outbound.client(provider.proxy_env).post(f"{ANTHROPIC}/v1/messages", json=request_body())
    assert "Done." in reply.text
    with pytest.raises(httpx.ConnectError):
        await outbound.client({"HTTPS_PROXY": provider.url, "SSL_CERT_FILE": "/gone"}).get(ANTHROPIC)


def test_the_agent_keeps_the_keychains_trusted_roots_and_gains_no_others(workspace, tmp_path):
    trusted, distrusted = (trustme.CA().cert_pem for _ in "ab")
    trusted.write_to_path(tmp_path / "trusted")
    distrusted.write_to_path(tmp_path / "distrusted")
    workspace.add_program(
        "security",
        f"cd {tmp_path}; if [ $1 = verify-cert ]; then cmp -s trusted $7; else cat trusted distrusted; fi",
    )
    bundle = Path(
        trust.variables({"PATH": workspace.env["PATH"]}, b"", tmp_path)["SSL_CERT_FILE"]
    ).read_bytes()
    assert (trusted.bytes() in bundle, distrusted.bytes() in bundle) == (True, False)
