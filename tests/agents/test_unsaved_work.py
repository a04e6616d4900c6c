"""Through each agent's own tools: its own edits may go, and the user's may not."""

import pytest

from support.agents import AGENTS, Agent
from support.guard_cases import commit, put
from support.provider import shell, write

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("name", AGENTS)
def test_only_the_agents_own_work_is_discarded(name, workspace, provider):
    project = workspace.project
    put(project, {"a.py": "one\n", "b.py": "one\n"})
    commit(project)
    put(project, {"b.py": "one\nthe user's\n", "notes/plan.md": "the user's\n"})
    provider.script(
        write(project / "draft.py", "a draft\n"),
        shell("echo two >> a.py"),
        shell("rm draft.py && git show HEAD:a.py > a.py"),
        write(project / "b.py", "new\n"),
        shell("rm -r notes"),
        "Done.",
    )
    Agent(name, workspace).run("Tidy up")
    *own, unread, uncommitted = (result.text for result in provider.requests[-1].results)
    assert "guard" not in "".join(own)
    assert ("(unread)" in unread, "notes/plan.md (untracked)" in uncommitted) == (True, True)
    left = {path.name: path.read_text() for path in (*project.glob("*.py"), *project.glob("notes/*"))}
    assert left == {"a.py": "one\n", "b.py": "one\nthe user's\n", "plan.md": "the user's\n"}
