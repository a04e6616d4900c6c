"""`sidecar memory sync` between two people, and the memories page of `top`."""

import asyncio
import subprocess

import pytest

from sidecar import cli
from sidecar.ledger import memories
from sidecar.ledger.store import Ledger
from sidecar.services import memory_sync
from sidecar.top.app import Top
from support.relay import TOKEN


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True).stdout


class Person:
    def __init__(self, home, folder, monkeypatch, capsys):
        self.home, self.project, self._patch, self._capsys = home, home / folder, monkeypatch, capsys
        self.project.mkdir(parents=True)
        git(self.project, "init")
        self.ledger = Ledger(home / "state/sidecar/ledger.db")

    def remember(self, text, at=None):
        memories.add(self.ledger, self.project, text, at)

    @property
    def texts(self):
        return [memory.text for memory in memories.latest(self.ledger, self.project)]

    def sync(self, *repository, status=0):
        self._patch.setenv("HOME", str(self.home))
        self._patch.setenv("XDG_STATE_HOME", str(self.home / "state"))
        self._patch.chdir(self.project)
        assert cli.main(["memory", "sync", *map(str, repository)]) == status
        return "".join(self._capsys.readouterr())


@pytest.fixture
def team(tmp_path, monkeypatch, capsys):
    git(tmp_path, "init", "--bare", "notes.git")
    ann, bob = (Person(tmp_path / name, f"{name}s shop", monkeypatch, capsys) for name in ("ann", "bob"))
    git(ann.project, "remote", "add", "origin", "git@example.com:team/shop.git")
    git(bob.project, "remote", "add", "origin", "https://example.com/team/shop")
    return ann, bob, tmp_path / "notes.git"


def test_what_one_adds_edits_or_forgets_the_other_does_too(team):
    ann, bob, notes = team
    ann.remember("Old.", at=1e9)
    ann.remember("Plan:\n- [ ] één\n")
    memories.add(ann.ledger, ann.home / "another", "Private.")
    bob.remember("Middle.", at=1.5e9)
    assert "2 sent" in ann.sync(notes) and "1 sent, 2 received" in bob.sync(notes)
    assert bob.texts == ["Plan:\n- [ ] één", "Middle.", "Old."]
    _, middle, old = memories.latest(bob.ledger, bob.project)
    memories.forget(bob.ledger, [old.id])
    memories.rewrite(bob.ledger, middle, "Mended.")
    bob.sync()
    ann.sync()
    assert ann.texts == ["Plan:\n- [ ] één\n", "Mended."]
    assert "nothing new" in ann.sync() and "nothing new" in bob.sync()
    assert b"Private" not in git(notes, "log", "--all", "-p")


def test_no_secret_leaves(team):
    ann, _, notes = team
    ann.remember(f"The token is {TOKEN}.")
    assert "holds a login" in ann.sync("https://ann:hunter2@example.com/notes.git", status=2)
    ann.sync(notes)
    assert b"The token is [SECRET:" in git(notes, "log", "--all", "-p")
    assert "nothing new" in ann.sync()


def test_files_that_people_write_there_are_read_and_links_are_not_followed(team, tmp_path):
    ann, _, notes = team
    ann.remember("One.\nTwo.")
    ann.sync(notes)
    git(tmp_path, "clone", "--branch", memory_sync.BRANCH, notes, "clone")
    folder = tmp_path / "clone/team-shop"
    next(folder.glob("*.md")).write_bytes(b"\xef\xbb\xbfOne.\r\nTwo.\r\n\r\n")
    (folder / "notes.md").write_text("By hand.")
    (tmp_path / "private").write_text("Not to be read.")
    (folder / "link.md").symlink_to(tmp_path / "private")
    for step in (["add", "-A"], ["commit", "-m", "Edit"], ["push"]):
        git(folder, *step)
    ann.sync()
    assert {"By hand.", "One.\nTwo."} <= set(ann.texts) and "Not to be read." not in ann.texts


def test_a_push_that_loses_a_race_is_made_again(team, monkeypatch):
    ann, bob, notes = team
    ann.remember("Ann's.")
    bob.remember("Bob's.")
    push = memory_sync._push

    def late(*arguments):
        monkeypatch.setattr(memory_sync, "_push", push)
        memory_sync.sync(bob.ledger, bob.project, str(notes), str)
        push(*arguments)

    monkeypatch.setattr(memory_sync, "_push", late)
    assert "1 sent, 1 received" in ann.sync(notes)


def test_a_repository_that_is_missing_or_emptied_loses_nothing(team):
    ann, _, notes = team
    ann.remember("Kept.")
    assert "name the repository" in ann.sync(status=2)
    assert "git failed" in ann.sync(notes.with_name("absent"), status=2)
    ann.sync(notes)
    git(notes, "branch", "-D", memory_sync.BRANCH)
    assert "1 sent" in ann.sync() and ann.texts == ["Kept."]


def test_top_reads_edits_and_forgets(tmp_path):
    ledger = Ledger(None)
    for text in ("[bold]First\x1b[2J", "Second"):
        memories.add(ledger, tmp_path, text)

    async def texts_after(pilot, *keys):
        await pilot.press(*keys)
        return [memory.text for memory in memories.latest(ledger, None)]

    async def use():
        async with (app := Top(ledger)).run_test() as pilot:
            assert (await texts_after(pilot, "m", "e", *"my ", "ctrl+s"))[0] == "my Second"
            assert (await texts_after(pilot, "e", "q", "escape", "f", "escape", "y"))[0] == "my Second"
            await pilot.press("down")
            shown = app.screen.query_one("TextArea").text
            assert shown.startswith("[bold]First") and "\x1b" not in shown
            assert await texts_after(pilot, "f", "y") == ["my Second"]
            assert await texts_after(pilot, "f", "y", "e", "f", "y", "q") == []
            assert app.is_running and len(app.screen_stack) == 1

    asyncio.run(use())
