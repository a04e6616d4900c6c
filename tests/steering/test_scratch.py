import os
from pathlib import Path

import pytest

from sidecar import scratch
from sidecar.features.scratch import Scratch
from support.clients import Anthropic
from support.requests import make_request, make_run


def conversation(tmp_path, **fields):
    request = make_request(make_run({"TMPDIR": str(tmp_path)}), **fields)
    return Scratch(request.run), request


def test_it_is_named_once_cleaned_and_made_again_on_resume(workspace, provider):
    provider.script("Hello.", "Good day.", "Hello again.")
    with workspace.running() as env:
        (client := Anthropic(env, stream=True)).say("One.")
        Anthropic(env, stream=True).say("One.")
    folder, other = (
        Path(request.user_texts[-1].partition(": ")[2].split()[0]) for request in provider.requests
    )
    assert folder != other and folder.stat().st_mode & 0o777 == 0o700
    (folder / "locked").mkdir()
    (folder / "locked" / "a.txt").write_text("12345")
    (folder / "locked").chmod(0o500)
    assert f"{folder}  1 file, 5 bytes" in workspace.sidecar("scratch").stdout
    workspace.sidecar("scratch", "clean", folder.name)
    assert (folder.exists(), other.exists()) == (False, True)
    with workspace.running() as env:
        client.connect(env)
        client.say("Two.")
    assert folder.is_dir()
    assert sum(str(folder) in text for text in provider.requests[-1].user_texts) == 1


async def test_a_root_that_is_not_our_own_is_refused(tmp_path):
    feature, request = conversation(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir(mode=0o700)
    scratch.root(request.run.env).symlink_to(elsewhere)
    assert await feature.note(request) is None
    assert "not a private folder" in request.run.notices[0]
    assert not list(elsewhere.iterdir())


async def test_cleaning_spares_what_is_in_use_and_follows_no_link(tmp_path):
    feature, request = conversation(tmp_path)
    await feature.note(request)
    (kept := tmp_path / "kept").mkdir(mode=0o755)
    (old := scratch.root(request.run.env) / "old").mkdir()
    (old / "link").symlink_to(kept)
    os.utime(old, (0, 0))
    assert scratch.clean(request.run.env, 30) == [old]
    assert kept.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("fields", [{"settings": {"scratch": "off"}}, {"agent": "opencode"}])
async def test_where_it_is_not_wanted(tmp_path, fields):
    feature, request = conversation(tmp_path, **fields)
    assert (await feature.note(request), list(tmp_path.iterdir())) == (None, [])
