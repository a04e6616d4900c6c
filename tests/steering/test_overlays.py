import re
from dataclasses import replace

import pytest

from sidecar import paths, settings, variants
from sidecar.errors import SettingsError
from sidecar.features.overlays import Overlays
from sidecar.settings import Settings
from support.agents import Agent
from support.clients import Anthropic
from support.requests import make_request

LEVELS = [
    (key, level) for key in ("caveman", "ponytail") for level in settings.choices(key) if level != "off"
]


def overlay(**chosen):
    request = make_request(settings=chosen)
    return Overlays(request.run).overlay(request)


def test_each_level_has_its_own_text_and_off_has_none():
    texts = {(key, level): overlay(**{key: level}) for key, level in LEVELS}
    assert len(set(texts.values())) == len(LEVELS)
    for (key, level), text in texts.items():
        assert f"Level {level}:" in text and f"stop {key}" in text
        assert bool(re.search("[\u4e00-\u9fff]", text)) == level.startswith("wenyan")
    assert overlay() is None


async def test_a_change_is_told_once():
    request = make_request(settings={"caveman": "lite"}, added_chars={"overlays": 500})
    feature = Overlays(request.run)
    assert await feature.note(request) is None
    request = replace(request, settings=Settings(caveman="micro"))
    assert "Level micro" in await feature.note(request)
    assert await feature.note(request) is None
    request = replace(request, settings=Settings())
    assert await feature.note(request) == "From here on, the earlier caveman instructions no longer apply."
    assert await feature.note(request) is None


async def test_a_conversation_that_got_no_overlay_gets_a_note():
    request = make_request(settings={"ponytail": "full"})
    assert await Overlays(request.run).note(request) == overlay(ponytail="full")


def test_the_users_variant_wins_however_it_was_saved():
    assert "Work in this loop" in overlay(variant="loop")
    (folder := paths.config_dir() / "overlays").mkdir(parents=True)
    (folder / "Loop.md").write_bytes("\ufeffBe brief.\r\nBe kind.\r\n".encode())
    assert variants.text_of("loop.md") == variants.text_of(str(folder / "Loop.md")) == "Be brief.\nBe kind."
    (folder / "wide.md").write_text("Be brief.", encoding="utf-16")
    with pytest.raises(SettingsError, match="UTF-8"):
        variants.text_of("wide")


def test_an_unknown_variant_is_one_line_at_launch(workspace):
    done = workspace.sidecar("run", "--", "true", env={"SIDECAR_VARIANT": "../lop"})
    assert done.returncode == 2
    assert "choose from off, loop-short, loop" in done.stderr and done.stderr.count("\n") == 1


def test_a_change_leaves_the_system_prompt_alone(workspace, provider):
    provider.default = "Hello."
    workspace.sidecar("set", "caveman", "lite")
    with workspace.running() as env:
        client = Anthropic(env, stream=True)
        client.say("One.")
        workspace.sidecar("set", "caveman", "ultra")
        client.say("Two.")
        client.say("Three.")
    first, second, third = provider.requests
    assert "Level lite" in first.system and first.system == second.system == third.system
    assert "Level ultra" in second.user_texts[-1]
    assert sum("Level ultra" in text for text in third.user_texts) == 1


@pytest.mark.agents
@pytest.mark.parametrize("name", ["omp", "pi"])
def test_real_agents(name, workspace, provider):
    provider.default = "Hello."
    agent, env = Agent(name, workspace), {"SIDECAR_CAVEMAN": "wenyan-full", "SIDECAR_PONYTAIL": "ultra"}
    agent.run("Say hello to the shop.", env=env)
    agent.run("Again.", resume=True, env=env)
    for request in provider.requests:
        assert request.system.endswith(overlay(caveman="wenyan-full", ponytail="ultra"))
        assert sum("Scratch folder" in text for text in request.user_texts) == 1
