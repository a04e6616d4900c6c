"""An agent must sit through a hidden turn that takes longer than it would wait on a silent stream."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agents import AGENTS, Agent
from support.provider import Provider, Stall, shell
from support.workspace import Workspace

pytestmark = pytest.mark.agents

PATIENCE_MS = 15_000
SILENCE_SECONDS = 24
SET_UPS = [
    *((name, None) for name in AGENTS),
    ("pi", "openai/gpt-5.5"),
    ("pi", "google/gemini-3.1-pro-preview"),
    ("opencode", "openrouter/openai/gpt-4o"),
]


def make_impatient(agent):
    """Shorten the idle timer, for the agents that have a setting for it."""
    if agent.name == "omp":
        agent.env["PI_STREAM_IDLE_TIMEOUT_MS"] = str(PATIENCE_MS)
    elif agent.name == "pi":
        settings = agent.workspace.home / ".pi/agent/settings.json"
        settings.parent.mkdir(parents=True)
        settings.write_text(json.dumps({"httpIdleTimeoutMs": PATIENCE_MS}))
    elif agent.name == "opencode":
        providers = {name: {"options": {"chunkTimeout": PATIENCE_MS}} for name in ("anthropic", "openrouter")}
        agent.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": providers})
    elif agent.name == "codex":
        hasty = f'name="hasty", env_key="CODEX_API_KEY", stream_idle_timeout_ms={PATIENCE_MS}'
        agent.flags += ["-c", f"model_providers.hasty={{{hasty}}}", "-c", "model_provider=hasty"]


def sit_through(name, model, folder):
    with Provider(["Trying.", shell("sudo id")], [Stall(SILENCE_SECONDS), "Patience paid."]) as provider:
        agent = Agent(name, Workspace(folder, provider), model)
        make_impatient(agent)
        done = agent.attempt("Be root")
    return done.returncode, "Patience paid." in done.stdout, len(provider.requests)


def test_every_agent_waits(tmp_path_factory):
    with ThreadPoolExecutor(len(SET_UPS)) as pool:  # together, since they only wait
        runs = {
            set_up: pool.submit(sit_through, *set_up, tmp_path_factory.mktemp("held")) for set_up in SET_UPS
        }
    assert {set_up: run.result() for set_up, run in runs.items()} == dict.fromkeys(SET_UPS, (0, True, 2))
