import re

import pytest

from sidecar import scratch
from sidecar.ledger import archive
from sidecar.ledger.store import Ledger


@pytest.fixture
def outside(tools):
    path = tools.project.parent / "shop-other" / "private.txt"
    path.parent.mkdir()
    path.write_text("hello\nworld\n")
    (tools.project / "door").symlink_to(path.parent)
    (tools.project / "link.txt").symlink_to(path)
    (tools.project / "loop").symlink_to("loop")
    (tools.project / "dangling").symlink_to(path.with_name("new.txt"))
    return path


@pytest.mark.parametrize(
    "path", ["../shop-other/private.txt", "door/private.txt", "link.txt", "dangling", "loop/../link.txt"]
)
def test_nothing_outside_the_project_is_reached(tools, outside, path):
    tools.fails("read", path=path)
    tools.fails("write", path=path, content="x")
    tools.fails("edit", input=f"[{path}#6EB4]\nCUT 1")
    tools.fails("search", pattern="hello", path=path)
    tools.fails("render_mermaid", mermaid="graph LR\nA-->B", outputPath=path, overwrite=True)
    assert [file.read_text() for file in outside.parent.iterdir()] == ["hello\nworld\n"]


def test_walks_do_not_follow_links_out(tools, outside):
    assert tools("search", pattern="hello") == "No matches."
    assert "private" not in tools("find")
    assert "outside" in tools.fails("find", path="door/*")


def test_the_scratch_folder_is_open(tools):
    folder = scratch.root(tools.env) / "0123abcd"
    scratch.make(folder)
    tools("write", path=f"{folder}/note.txt", content="hello\n")
    assert tools("read", path=f"{folder}/note.txt:raw") == "hello"


@pytest.mark.parametrize("rule", ['protected = [".env"]', 'mode = "ask"'])
def test_protected_files_are_closed_however_they_are_named(tools, rule):
    tools.file(".sidecar.toml", rule)
    tools.file(".env", "COLOUR=blue\n")
    (tools.project / "settings.txt").symlink_to(".env")
    for path in (".env", ".env:1", "settings.txt"):
        assert "blue" not in tools.fails("read", path=path)
    assert tools("search", pattern="COLOUR") == "No matches."
    tools.fails("search", pattern="COLOUR", path=".;.env")
    for path in (".git/hooks/pre-commit", ".git/HEAD", ".sidecar.toml"):
        tools.fails("write", path=path, content="x")


@pytest.mark.parametrize("mode", ["read-only", "ask"])
def test_modes_that_stop_writes(tools, mode):
    tools.file(".sidecar.toml", f'mode = "{mode}"')
    path = tools.file("a.py", "f()\n")
    tools.fails("write", path="a.py", content="")
    tools.fails("edit", input=f"{tools.header('a.py')}\nREM")
    tools.fails("ast_edit", ops=[{"pat": "f()", "out": "g()"}], paths=["."], apply=True)
    tools.fails("render_mermaid", mermaid="graph LR\nA-->B", outputPath="a.py", overwrite=True)
    assert path.read_text() == "f()\n"


def test_a_secret_is_hidden_and_put_back(tools, token):
    path = tools.file("app.ini", f"token = {token}\ndebug = 0\n")
    shown = tools("read", path="app.ini:raw")
    assert token not in shown + tools("search", pattern="token")
    tools("write", path="app.ini", content=shown.replace("debug = 0", "debug = 1\n"))
    assert path.read_text() == f"token = {token}\ndebug = 1\n"
    tools(
        "edit",
        input=f"{tools.header('app.ini')}\nPUT 1:\n+{shown.splitlines()[0].replace('token', 'key', 1)}",
    )
    assert path.read_text() == f"key = {token}\ndebug = 1\n"


def test_a_secret_at_the_cut_of_a_long_line_is_hidden(tools, token):
    tools.file("a.txt", "x " * 340 + token + " y" * 100)
    assert token[:12] not in tools("read", path="a.txt")


def test_a_long_output_is_cut_and_archived_redacted(tools, token):
    tools.file("a.txt", "word " * 50_000 + token + " the end")
    output = tools("read", path="a.txt:raw")
    whole = archive.get(Ledger.default(), re.search(r'sidecar_recall\(id="(\d+)"\)', output)[1])
    assert len(output) <= 200_000
    assert whole.endswith("] the end")
    assert token not in whole


@pytest.mark.parametrize("selector", ["9-12", "9-12:raw", "4,8,20+2", "27"])
def test_the_middle_of_a_private_key_is_hidden(tools, private_key, selector):
    tools.file("deploy.txt", private_key)
    body = private_key.splitlines()[1:-1]
    shown = tools("read", path=f"deploy.txt:{selector}")
    shown += tools("search", pattern=body[12][:12], literal=True, context=2)
    assert "[SECRET:" in shown
    assert [line for line in body if line in shown] == []


def test_a_secret_that_is_named_on_the_line_above_is_hidden(tools, token):
    value = token[4:24]
    tools.file("app.yaml", f"api_key:\n  {value}\n")
    assert value not in tools("read", path="app.yaml:2")
