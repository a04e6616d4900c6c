"""Each real agent finds the port, accepts its limited CA, and is followed to a server in its own config."""

import json

import pytest

from support.agents import AGENTS, Agent
from support.port import after_eval, serving
from support.provider import shell

pytestmark = pytest.mark.agents
SUDO = shell("sudo true")


def assert_was_guarded(provider, done):
    assert "sudo" in provider.requests[-1].results[0].text
    assert "1 command stopped" in done.stderr


@pytest.mark.parametrize("name", AGENTS)
def test_accepts_the_name_constrained_ca(name, workspace, provider):
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent(name, workspace).run("Go"))
    assert provider.tunnels


def pi_models(url, api):
    return json.dumps(
        {"providers": {"local": {"baseUrl": url, "api": api, "apiKey": "x", "models": [{"id": "m"}]}}}
    )


def opencode_json(url):
    return json.dumps({"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}})


def codex_toml(url):
    return f'model_provider = "local"\n[model_providers.local]\nname = "Local"\nbase_url = "{url}/v1"\n'


LOCAL_SERVERS = {
    "omp-messages": ("local/m", ".omp/agent/models.yml", lambda url: pi_models(url, "anthropic-messages")),
    "omp-chat": (
        "local/m",
        ".omp/agent/models.yml",
        lambda url: pi_models(f"{url}/v1", "openai-completions"),
    ),
    "pi": ("local/m", ".pi/agent/models.json", lambda url: pi_models(f"{url}/v1", "openai-completions")),
    "claude": (None, ".claude/settings.json", lambda url: json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})),
    "codex": (None, ".codex/config.toml", codex_toml),
    "gemini": (None, ".gemini/.env", lambda url: f"GOOGLE_GEMINI_BASE_URL={url}\n"),
    "opencode": (None, ".config/opencode/opencode.json", opencode_json),
}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("case", LOCAL_SERVERS)
def test_a_local_server_in_its_own_config_is_followed(case, host, workspace, provider):
    model, file, write = LOCAL_SERVERS[case]
    config = workspace.home / file
    config.parent.mkdir(parents=True)
    if case == "gemini":  # with a base URL, it does not guess
        login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        config.with_name("settings.json").write_text(json.dumps(login))
    config.write_text(write(f"http://{host}:{provider.port}"))
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent(case.partition("-")[0], workspace, model).run("Go"))
    assert provider.requests[0].host == f"{host}:{provider.port}"


def test_a_company_proxy_in_claudes_own_settings_does_not_displace_ours(workspace, provider):
    (workspace.home / ".claude").mkdir()
    company = {name: workspace.env.pop(name) for name in provider.proxy_env}
    (workspace.home / ".claude/settings.json").write_text(json.dumps({"env": company}))
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent("claude", workspace).run("Go"))


def test_plain_omp_works_through_the_service(workspace, provider):
    workspace.add_rtk()
    provider.script(SUDO, shell("git status"), "Done.")
    agent = Agent("omp", workspace)
    with serving(workspace):
        done = agent.run("Go", bare=True, env=after_eval(workspace, "env", env=agent.env))
    stopped, rewritten = provider.requests[-1].results
    assert "sudo" in stopped.text
    assert "On branch" not in rewritten.text
    assert "Done." in done.stdout
