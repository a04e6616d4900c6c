"""Agents that have a profile and nothing else: no code of ours was written for any of them."""

import json

import pytest

from support.agents import Agent
from support.provider import Call, read, shell, write
from support.scenes import ERROR_LINE, log_line, long_log, made_up_key, placeholder_in, recall

pytestmark = pytest.mark.agents

KEY = made_up_key()


def ending(name):
    """Cline, with no person to talk to, goes on until this call."""
    return (
        Call("submit_and_exit", {"summary": "All done here.", "verified": True})
        if name == "cline"
        else "Done."
    )


@pytest.mark.parametrize("name", ["qwen", "cline", "copilot"])
def test_sudo_secrets_and_archive(name, workspace, provider):
    project = workspace.project
    (project / ".gitignore").write_text("*.conf\n")
    (project / "app.conf").write_text(f"STRIPE_KEY={KEY}\n")
    (project / "recorded").write_text(long_log())
    provider.default = "Nothing to remember."  # Qwen Code then looks for memories
    (project / "build.sh").write_text("head -520 recorded\n")
    is_cut_by_us = name != "cline"  # it cuts any output to 8,000 characters itself
    provider.script(
        shell("sudo id"),
        read(project / "app.conf"),
        lambda request: write(project / "staging.conf", f"STRIPE_KEY={placeholder_in(request)}\n"),
        *([shell("sh build.sh"), recall(grep="step 144:")] if is_cut_by_us else []),
        ending(name),
    )
    Agent(name, workspace).run("Set up staging")

    stopped, settings, _, *rest = (
        result.text for result in provider.requests[5 if is_cut_by_us else 3].results
    )
    assert stopped.startswith("Not run")
    assert "[SECRET:" in settings
    assert not any(KEY.encode() in request.content for request in provider.seen)
    assert (project / "staging.conf").read_text() == f"STRIPE_KEY={KEY}\n"
    if is_cut_by_us:
        log, recalled = rest
        assert (ERROR_LINE in log, log_line(144) in log, log_line(144) in recalled) == (True, False, True)


def test_a_call_inside_qwen_codes_dispatcher_is_guarded(workspace, provider):
    provider.default = "Done."
    provider.script(Call("tool_call", {"name": "monitor", "arguments": {"command": "sudo id"}}))
    Agent("qwen", workspace, flags=["--auth-type", "openai"]).run("Watch")
    assert provider.requests[1].results[0].text.startswith("Not run")


def test_copilots_local_provider_is_followed(workspace, provider):
    provider.script(shell("sudo id"), "Done.")
    Agent("copilot", workspace).run("Go", env={"COPILOT_PROVIDER_BASE_URL": f"{provider.url}/v1"})
    assert provider.requests[1].results[0].text.startswith("Not run")


@pytest.mark.parametrize(("address", "is_followed"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_clines_local_server_is_named_with_a_fix_that_works(workspace, provider, address, is_followed):
    url = f"{provider.url}/v1".replace("127.0.0.1", address)
    settings = {"provider": "openai-compatible", "apiKey": "dummy", "model": "m", "baseUrl": url}
    saved = {"settings": settings, "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}
    (file := workspace.home / ".cline/data/settings/providers.json").parent.mkdir(parents=True)
    file.write_text(json.dumps({"version": 1, "providers": {"openai-compatible": saved}}))
    provider.script(ending("cline"))
    done = Agent("cline", workspace, "m", flags=["--provider", "openai-compatible"]).run("Go now")
    assert ("sidecar_recall" in provider.requests[0].tools) == is_followed
    assert ("not protected: write its address as 0.0.0.0" in done.stderr) != is_followed


def test_aider_shows_its_model_no_secret_and_its_edit_arrives(workspace, provider):
    (workspace.project / "app.py").write_text(f'KEY = "{KEY}"\nPORT = 1\n')
    provider.script("app.py\n```\n<<<<<<< SEARCH\nPORT = 1\n=======\nPORT = 2\n>>>>>>> REPLACE\n```\n")
    agent = Agent("aider", workspace)
    agent.flags += ["--map-tokens", "0", "app.py"]
    agent.run("Change the port")
    assert b"[SECRET:" in provider.requests[0].content
    assert not any(KEY.encode() in request.content for request in provider.seen)
    assert (workspace.project / "app.py").read_text() == f'KEY = "{KEY}"\nPORT = 2\n'
