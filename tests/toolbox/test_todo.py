import re


def marks(output):
    return "".join(re.findall(r"(?m)^  \[(.)\]", output))


def test_one_task_is_always_active(tools):
    phases = [{"phase": "Build", "items": ["a", "b"]}, {"phase": "Check", "items": ["c"]}]
    assert marks(tools("todo", op="init", list=phases)) == ">  "
    assert marks(tools("todo", op="start", task="b")) == " > "
    assert marks(tools("todo", op="done", task="b")) == ">x "
    assert "[!] a (no key)" in tools("todo", op="block", task="a", reason="no key")
    assert marks(tools("todo", op="append", phase="Build", items=["d"])) == "!x >"
    assert marks(tools("todo", op="drop", phase="Check")) == "!x>-"
    assert marks(tools("todo", op="unblock", task="a")) == " x>-"
    assert tools("todo", op="view").startswith("2 open, 1 completed, 0 blocked, 1 dropped\nBuild:")
    assert tools("todo", op="rm") == "The list is empty."


def test_a_mistake_shows_the_list_and_leaves_it(tools):
    tools("todo", op="init", items=["a", "b"])
    tools("todo", op="done", task="a")
    for mistake in (
        {"op": "start", "task": "a"},
        {"op": "done", "task": "z"},
        {"op": "append", "items": ["b"]},
    ):
        assert marks(tools.fails("todo", **mistake)) == "x>"
    assert marks(tools("todo", op="view")) == "x>"
