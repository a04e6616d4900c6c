"""Whose work it is, by the checkpoints and the turns. The guard's lines are judged, never run."""

import contextlib
import shutil
from pathlib import Path

import pytest

from sidecar.features.guard import Guard
from sidecar.settings import Settings
from sidecar.workspace import checkpoints
from support import trees
from support.guard_cases import commit, put
from support.guard_session import Session
from support.requests import make_request, tool_turns


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "shop"
    put(root, {"a.py": "one\n", "b.py": "one\n"})
    commit(root)
    put(root, {"b.py": "one\nthe user's line\n", "notes/plan.md": "the user's plan\n"})
    with contextlib.closing(checkpoints.of(root, Settings())):
        yield root


def as_a_call(project, conversation, files):
    points = checkpoints.of(project, Settings())
    step = points.begin("a call", conversation)
    put(project, files)
    points.finish(step)


async def test_the_question_shows_the_work_and_the_model_is_told_only_the_names(project):
    session = Session(None, project=project)
    told = await session.stop("rm -rf notes b.py")
    assert "b.py (1 new line), notes/plan.md (untracked)" in told
    assert "the user's" not in told
    assert "b.py\n  + the user's line\nnotes/plan.md\n  + the user's plan" in session.run.person.reasons[0]


async def test_after_a_no_nothing_else_is_suggested_and_no_answer_is_no_refusal(project):
    session = Session("no", None, "no", project=project)
    assert (await session.stop("git restore b.py")).endswith("another way; ask them what they want.")
    assert "The user has not answered." in await session.stop("git restore b.py")
    assert "said no" in await session.stop(tool="write", path="b.py", content="one\n")


async def test_a_yes_for_this_run_is_for_the_work_that_was_shown(project):
    session = Session("run", "no", project=project)
    assert [await session.stop("rm -r notes") for _ in range(2)] == [None, None]
    put(project, {"notes/plan.md": "another plan\n"})
    assert await session.stop("rm -r notes")


async def test_its_own_checkpointed_edits_may_go_but_not_those_on_top_of_the_users(project):
    session = Session(project=project, id="ours")
    as_a_call(project, "ours", {"a.py": "two\n", "try/c.py": "c\n", "b.py": "the user's line\nours\n"})
    as_a_call(project, "another", {"d.py": "d\n"})
    assert await session.stop("git restore a.py && rm -r try") is None
    assert "b.py" in await session.stop("git restore a.py b.py")
    assert "d.py" in await session.stop("rm d.py")
    put(project, {"try/c.py": "c\nthe user's\n"})
    assert "try/c.py" in await session.stop("rm -r try")


async def test_what_the_user_had_staged_is_not_made_its_own_by_an_edit(project):
    trees.git(project, "add", "b.py")
    session = Session(project=project, id="ours")
    as_a_call(project, "ours", {"b.py": "one\nthe user's line\nours\n"})
    assert await session.stop("git restore b.py") is None
    for line in ("git reset --hard", "git checkout HEAD b.py", "git rm -f b.py"):
        assert "b.py (2 new lines)" in await session.stop(line)
    trees.git(project, "add", "b.py")
    assert await session.stop("git reset --hard")


async def test_nor_is_the_users_work_by_a_stay_in_the_stash(project):
    session, points = Session(project=project, id="ours"), checkpoints.of(project, Settings())
    for words in (["stash", "-u"], ["stash", "pop"]):
        step = points.begin("git stash", "ours")
        trees.git(project, *words)
        points.finish(step)
    assert "b.py" in await session.stop("git checkout .")
    assert "notes/plan.md" in await session.stop("rm -r notes")


@pytest.mark.parametrize(("name", "is_asked"), [("a.py", False), ("b.py", True)])
async def test_a_stash_of_its_own_edits_may_be_dropped(project, name, is_asked):
    session = Session(project=project, id="ours")
    await session.stop("ls")
    as_a_call(project, "ours", {name: (project / name).read_text() + "ours\n"})
    points = checkpoints.of(project, Settings())
    step = points.begin("git stash", "ours")
    trees.git(project, "stash", "push", name)
    points.finish(step)
    assert bool(await session.stop("git stash drop")) == is_asked


async def test_work_that_an_earlier_call_has_copied_may_go_and_come_back(project, tmp_path):
    session = Session(project=project)
    assert await session.stop("cp b.py b.bak; cp -r notes old") is None
    assert await session.stop("git restore b.py"), "the copy has failed"
    put(project, {"b.bak": "one\nthe user's line\n", "old/plan.md": "the user's plan\n"})
    assert await session.stop("git restore b.py; rm -r notes") is None
    assert "notes/plan.md" in await session.stop("git clean -fd")
    assert await session.stop("sed -i s/one/two/ b.py") is None
    put(project, {"b.py": "two\nthe user's line\n", "notes/plan.md": "a newer plan\n"})
    assert await session.stop("cp b.bak b.py") is None
    assert await session.stop("rm -r notes")


async def test_an_archive_that_it_packed_may_be_unpacked_again(project):
    session = Session(project=project)
    assert await session.stop("tar cf kept.tar b.py") is None
    for name in ("kept", "other"):
        shutil.make_archive(str(project / name), "tar", project, "b.py")
    as_a_call(project, "ours", {"b.py": "one\nthe user's line\nours\n"})
    assert await session.stop("tar xf kept.tar") is None
    assert "b.py" in await session.stop("tar xf other.tar")


async def test_a_copy_of_its_own_draft_is_a_write(project):
    session = Session(project=project)
    assert await session.stop(tool="write", path="draft.py", content="new\n") is None
    put(project, {"draft.py": "new\n"})
    assert "(unread)" in await session.stop("mv draft.py b.py")
    put(project, {"draft.py": "new\nthe user's line\n"})
    assert await session.stop("mv draft.py b.py") is None


async def test_a_subagents_work_is_its_parents(project):
    session = Session(project=project, id="parent")
    parent, _ = session.request, await session.stop("ls")
    session.request = make_request(session.run, project=project, id="child", is_subagent=True)
    await session.stop("ls")
    as_a_call(project, "child", {"c.py": "c\n"})
    session.request = parent
    assert await session.stop("rm c.py") is None
    session.request = make_request(session.run, project=project, id="the next")
    assert await session.stop("rm c.py")


async def test_what_no_checkpoint_holds_is_asked_about_though_it_is_the_agents_own(project):
    session = Session(project=project, id="ours")
    points = checkpoints.of(project, Settings())
    step = points.begin("a call", "ours")
    with (project / "rows.csv").open("wb") as file:
        file.truncate(4 << 30)  # sparse
    points.finish(step)
    assert "(no-checkpoint)" in await session.stop("rm rows.csv")


async def test_without_checkpoints_only_the_files_that_it_made_may_go(project):
    session = Session(project=project, undo="off")
    assert await session.stop("mkdir try; echo c > c.py; echo two >> a.py; mkdir old; mv notes old/") is None
    put(
        project, {"try/a.py": "a\n", "c.py": "c\n", "a.py": "one\ntwo\n", "old/notes/plan.md": "the user's\n"}
    )
    assert await session.stop("rm -r try c.py") is None
    assert await session.stop("git restore a.py")
    assert await session.stop("rm -r old")


async def test_a_write_over_unread_work_goes_back_to_the_model(project):
    session = Session("once", project=project)
    assert "(unread)" in await session.stop(tool="write", path="b.py", content="new\n")
    assert "(unread)" in await session.stop("cat b.py; cat > b.py <<'END'\nnew\ntext\nEND")
    assert await session.stop(tool="write", path="b.py", content="new\nthe user's line\n") is None
    patch = "*** Begin Patch\n*** Add File: b.py\n+new\n*** End Patch"
    assert "(unread)" in await session.stop(tool="apply_patch", input=patch)
    assert "(unread)" in await session.stop(f"apply_patch <<'END'\n{patch}\nEND")
    assert "(unread)" in await session.stop(tool="exec", input=f"await tools.apply_patch({patch!r})")
    assert await session.stop(tool="write", path="a.py", content="new\n") is None
    session.request.turns.extend(tool_turns("read", {"path": "b.py"}, "1→one\n2→the user's line"))
    assert await session.stop(tool="write", path="b.py", content="new\n") is None
    put(project, {"b.py": "one\nthe user's line\nand one since\n"})
    assert "(unread)" in await session.stop(tool="write", path="b.py", content="new\n")
    assert session.run.person.asked == []


async def test_a_model_that_has_looked_as_it_was_told_is_not_sent_back_again(project):
    session, write = Session(project=project), {"path": "b.py", "content": "new\n"}
    session.request.turns.extend(tool_turns("write", write, await session.stop(tool="write", **write)))
    assert await session.stop(tool="write", **write)
    session.request.turns.extend(tool_turns("read", {"path": "b.py"}, "An outline: 2 statements."))
    assert await session.stop(tool="write", **write) is None


async def test_a_database_that_it_made_may_be_dropped():
    session = Session()
    assert await session.stop("dropdb trial")
    assert await session.stop("createdb trial") is None
    assert await session.stop("dropdb trial") is None


async def test_one_that_turned_out_to_be_there_already_may_not():
    session = Session()
    assert await session.stop("createdb shop") is None
    refusal = 'createdb: error: database creation failed: ERROR:  database "shop" already exists'
    session.request.turns.extend(tool_turns("bash", {"command": "createdb shop"}, refusal))
    await session.guard.prepare(session.request)
    assert await session.stop("dropdb shop")


async def test_a_table_in_a_throwaway_database_does_not_answer_for_its_namesake():
    session = Session()
    assert await session.stop("psql shop_test -c 'create table users (id int)'") is None
    assert await session.stop("psql shop -c 'drop table users'")


async def test_a_log_is_judged_without_todays_disk(project):
    session = Session(project=None, folder=project)
    session.guard = Guard(session.run, is_replay=True)
    assert await session.stop("rm -r notes") is None
    assert "git could not be asked" in await session.stop("git restore a.py")
    session.request.turns.extend(tool_turns("bash", {"command": "git status -s"}, " M b.py"))
    assert await session.stop("git restore c.py") is None
    assert await session.stop("git restore b.py")
    assert await session.stop(tool="edit", path="b.py") is None
    assert await session.stop("git restore b.py") is None
    assert await session.stop("git stash drop")
    session.request.turns.extend(tool_turns("bash", {"command": "git stash pop"}, "CONFLICT"))
    assert await session.stop("git stash drop") is None
    assert await session.stop("git reset --hard")
    session.request.turns.extend(tool_turns("bash", {"command": "git status"}, "working tree clean"))
    assert await session.stop("git reset --hard") is None


async def test_a_log_has_the_home_of_the_machine_that_wrote_it():
    session = Session(project=None, folder=Path("/Users/kim/shop"))
    session.guard = Guard(session.run, is_replay=True)
    assert await session.stop("rm -rf ~/shop/build") is None
    assert "(wipe)" in await session.stop("rm -rf /Users/kim")


async def test_a_log_that_names_no_folder_is_taken_to_be_in_a_project():
    session = Session(project=None)
    session.guard = Guard(session.run, is_replay=True)
    assert await session.stop("rm docs/a.md") is None
    assert "(wipe)" in await session.stop("rm -rf ~")
