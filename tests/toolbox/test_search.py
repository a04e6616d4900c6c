import os
import re

import pytest


def files_in(output):
    return re.findall(r"^\[(.+)#", output, re.MULTILINE)


@pytest.fixture
def tree(tools):
    tools.file(".gitignore", "build/\n*.gen.py\n")
    for name in ("a.py", "src/b.py", "src/b.gen.py", "src/[id]/c.ts", "build/d.py", ".hidden/e.md", ".git/f"):
        tools.file(name, "one\nneedle\nthree\n")


@pytest.mark.parametrize("path_variable", ["/usr/bin:/bin", "/nowhere"])
@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({}, ".hidden/e.md a.py src/[id]/c.ts src/b.py"),
        ({"path": "*.py"}, "a.py src/b.py"),
        ({"path": "src/*.{py,ts}; a.py"}, "a.py src/b.py"),
        ({"path": "src/[id]/*.ts"}, "src/[id]/c.ts"),
        ({"path": "**/*.py", "gitignore": False}, "a.py build/d.py src/b.gen.py src/b.py"),
        ({"path": "a.py:1;src/b.py:2-3"}, "src/b.py"),
    ],
)
def test_where_search_looks(tools, tree, arguments, names, path_variable):
    tools.env["PATH"] = path_variable  # without one of the user's, the ripgrep that was installed with us
    assert files_in(tools("search", pattern="needle", **arguments)) == names.split()


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ({"pattern": "cat"}, ["1", "2"]),
        ({"pattern": "Cat"}, ["2"]),
        ({"pattern": "cat", "case": True}, ["1"]),
        ({"pattern": "Cat", "case": False}, ["1", "2"]),
        ({"pattern": "-f(", "literal": True}, ["3"]),
        ({"pattern": "end$", "context": 1}, ["4", "5"]),
        ({"pattern": r"Cat\s*\n-f"}, ["2", "3"]),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_patterns(tools, arguments, rows, ending):
    tools.file("a.txt", ending.join(["cat", "Cat", "-f(", "x", "end", ""]))
    assert re.findall(r"(?m)^(\d+):", tools("search", **arguments)) == rows


@pytest.mark.parametrize("content", [b"a\rneedle\r", "a\nneedle\n".encode("utf-16"), b"\xe9\nneedle\n"])
def test_rows_are_edit_anchors(tools, content):
    tools.file("a.txt", content)
    header, row = tools("search", pattern="needle").splitlines()[:2]
    assert row == "2:needle"
    tools("edit", input=f"{header}\nCUT 2")
    assert tools("search", pattern="needle") == "No matches."


def test_pages(tools):
    for number in range(25):
        tools.file(f"{number:02}.txt", "hit\n" * 30)
    first = tools("search", pattern="hit")
    assert first.endswith("20:hit\n… 10 more in this file\n\n750 matches in 25 files; next page: skip=20")
    assert files_in(tools("search", pattern="hit", skip=20)) == [f"{n}.txt" for n in range(20, 25)]
    assert "30:hit" in tools("search", pattern="hit", path="00.txt")


def test_mistakes_are_not_taken_for_no_match(tools, tree):
    assert "regex parse error" in tools.fails("search", pattern="f(")
    assert "does not exist" in tools.fails("search", pattern="x", path="nowhere")


def test_find_lists_the_newest_first(tools, tree):
    os.utime(tools.project / "a.py", (0, 0))
    assert tools("find", path="*.py") == "2 paths\nsrc/b.py\na.py"
    assert tools("find", path="*.py", limit=1) == "2 paths; the newest 1:\nsrc/b.py"
    assert sorted(tools("find", path="src/*").splitlines()[1:]) == ["src/[id]/", "src/b.py"]
    assert ".hidden" not in tools("find", hidden=False)
    assert "build/d.py" in tools("find", gitignore=False)
    assert tools("find", path="*.rs") == "0 paths"


def test_gitignore_holds_outside_a_repository(tools, tree):
    (tools.project / ".git").rename(tools.project.parent / "away")
    assert "build" not in tools("find")


def test_ast_grep(tools):
    tools.file("a.py", "same(x, x)\nsame(x, y)\n# same(z, z)\n")
    tools.file("b.ts", "same(\n  1,\n  1\n);\n")
    tools.file("c.py", "def broken(:\n ) (\n")
    output = tools("ast_grep", pat="same($A, $A)")
    assert re.findall(r"(?m)^(\d+):", output) == ["1", "1", "2", "3", "4"]
    assert "2 matches in 2 files\nparse errors in 1 file, which may hide matches: c.py" in output
    assert files_in(tools("ast_grep", pat="same($$$)", lang="ts")) == ["b.ts"]
    assert "does not parse" in tools.fails("ast_grep", pat="a\nb", lang="python")
    assert "may not parse as python" in tools("ast_grep", pat="same(", path="a.py")
    assert tools("ast_grep", pat="other($$$)", path="a.py") == "No matches."
    assert "one of" in tools.fails("ast_grep", pat="a", lang="cobol")


def test_ast_edit_previews_and_then_applies(tools):
    before = "s = 'é😀'\r\nif s:\r\n    log(1,  log(2))\r\n    drop()\r\n"
    path = tools.file("a.py", before)
    ops = [{"pat": "log($$$A)", "out": "start()\nsay($$$A)"}, {"pat": "drop()", "out": ""}]
    preview = tools("ast_edit", ops=ops, paths=["."]).splitlines()[1:6]
    assert preview == [
        "-3:    log(1,  log(2))",
        "+3:    start()",
        "+4:    say(1,  log(2))",
        "-4:    drop()",
        "+5:    ",
    ]
    assert path.read_bytes().decode() == before
    reply = tools("ast_edit", ops=ops, paths=["*.py"], apply=True)
    assert (
        path.read_bytes().decode() == "s = 'é😀'\r\nif s:\r\n    start()\r\n    say(1,  log(2))\r\n    \r\n"
    )
    assert reply.startswith(tools.header("a.py"))
    assert "1 match inside another" in reply
    assert "does not capture" in tools.fails("ast_edit", ops=[{"pat": "say($$$A)", "out": "$B"}], paths=["."])


def test_a_gitignore_above_the_repository_is_not_its_own(tools):
    tools.file("../.gitignore", "*\n")
    tools.file("a.txt", "needle\n")
    assert files_in(tools("search", pattern="needle")) == ["a.txt"]


def test_git_s_own_folder_is_never_searched(tools):
    assert "never searched" in tools.fails("search", pattern="core", path=".git")


@pytest.mark.parametrize(
    "arguments",
    [{"pattern": r"a\(\nb"}, {"pattern": "a(\nb", "literal": True}, {"pattern": r"a[^\n]*\n[^\n]"}],
)
def test_a_newline_in_a_pattern_matches_crlf(tools, arguments):
    tools.file("a.txt", "x\r\na(\r\nb\r\n")
    assert "\n2:a(\n3:b\n" in tools("search", path="a.txt", **arguments)


@pytest.mark.parametrize("path_variable", [None, ""])
def test_find_lists_links_and_empty_folders_unless_they_are_ignored(tools, path_variable):
    if path_variable is not None:
        tools.env["PATH"] = path_variable
    tools.file("app/.gitignore", "build\nold\n")
    for name in ("empty/inner", "build/inner", ".cache"):
        (tools.project / "app" / name).mkdir(parents=True)
    for name in ("link", "old"):
        (tools.project / "app" / name).symlink_to("empty")
    found = tools("find", path="app", hidden=False).splitlines()[1:]
    assert sorted(found) == ["app/empty/", "app/empty/inner/", "app/link"]
    assert "app/build/inner/" in tools("find", path="app", gitignore=False)
    assert ".git/" not in tools("find")


def test_find_looks_for_a_plain_name_at_any_depth(tools):
    tools.file("a/b/Makefile")
    assert tools("find", path="Makefile") == "1 path\na/b/Makefile"
    assert "does not exist" in tools.fails("find", path="Justfile")


def test_ast_tools_keep_to_the_lines_given(tools):
    path = tools.file("a.py", "f(1)\nf(2)\nf(3)\n")
    assert "\n2:f(2)\n\n1 match" in tools("ast_grep", pat="f($X)", path="a.py:2")
    tools("ast_edit", ops=[{"pat": "f($X)", "out": "g($X)"}], paths=["a.py:1", "a.py:3-"], apply=True)
    assert path.read_text() == "g(1)\nf(2)\ng(3)\n"
