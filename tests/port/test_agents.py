"""Each real agent finds the port, accepts its limited CA, and is followed to a server in its own config."""

import json

import pytest

from support.agents import AGENTS, Agent
from support.port import ANTHROPIC, after_eval, request_body, serving
from support.provider import shell

pytestmark = pytest.mark.agents
SUDO = shell("sudo true")


def assert_was_guarded(provider, done):
    assert "sudo" in provider.requests[-1].results[0].text
    assert "1 command stopped" in done.stderr
    assert "not protected" not in done.stderr


@pytest.mark.parametrize("name", AGENTS)
def test_accepts_the_name_constrained_ca(name, workspace, provider):
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent(name, workspace).run("Go"))
    assert provider.tunnels


def choose_geminis_login(workspace):
    """With a base URL, it does not guess."""
    (workspace.home / ".gemini").mkdir(exist_ok=True)
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    (workspace.home / ".gemini/settings.json").write_text(json.dumps(login))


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
    choose_geminis_login(workspace)
    config.write_text(write(f"http://{host}:{provider.port}"))
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent(case.partition("-")[0], workspace, model).run("Go"))
    assert provider.requests[0].host == f"{host}:{provider.port}"


@pytest.mark.parametrize(
    ("name", "variable", "path"),
    [
        ("omp", "ANTHROPIC_BASE_URL", ""),
        ("claude", "ANTHROPIC_BASE_URL", ""),
        ("opencode", "ANTHROPIC_BASE_URL", "/v1"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", ""),
    ],
)
def test_a_local_base_url_is_followed_and_the_bare_agent_works_after(
    name, variable, path, workspace, provider
):
    choose_geminis_login(workspace)
    provider.script(SUDO, "Done.", "Alone.")
    agent, env = Agent(name, workspace), {variable: f"{provider.url}/gateway{path}", "NO_PROXY": "127.0.0.1"}
    assert_was_guarded(provider, agent.run("Go", env=env))
    assert "Alone." in agent.run("Again", bare=True, env=env).stdout
    assert all(request.path.startswith("/gateway/v1") for request in provider.requests)


def test_a_node_script_finds_the_port(workspace, provider):
    provider.script(SUDO, "Done.")
    options = json.dumps({"method": "POST", "body": json.dumps(request_body())})
    script = f"fetch('{ANTHROPIC}/v1/messages', {options}).then(reply => reply.text())"
    assert_was_guarded(
        provider, workspace.sidecar("run", "node", "-e", script, env=Agent("pi", workspace).env)
    )


def test_a_company_proxy_in_claudes_own_settings_does_not_displace_ours(workspace, provider):
    (workspace.home / ".claude").mkdir()
    company = {name: workspace.env.pop(name) for name in provider.proxy_env}
    (workspace.home / ".claude/settings.json").write_text(json.dumps({"env": company}))
    provider.script(SUDO, "Done.")
    assert_was_guarded(provider, Agent("claude", workspace).run("Go"))


@pytest.mark.parametrize("name", ["pi", "claude", "codex", "gemini", "opencode"])
def test_the_other_agents_work_through_the_service(name, workspace, provider):
    provider.script(SUDO, "Done.")
    agent = Agent(name, workspace)
    with serving(workspace):
        agent.run("Go", bare=True, env=after_eval(workspace, "env", env=agent.env))
    assert "sudo" in provider.requests[-1].results[0].text
    assert "sidecar_recall" in provider.requests[-1]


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
