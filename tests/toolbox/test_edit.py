import os
import threading
from pathlib import Path

import pytest

from sidecar import paths
from sidecar.errors import StateError
from sidecar.ledger.store import Ledger
from sidecar.toolbox.files import commit
from sidecar.toolbox.files.text import decode
from sidecar.toolbox.hashline.tags import tag_of

FIVE = "a\nb\nc\nd\ne\n"
PYTHON = '''\
class Cart:
    @property
    def total(
        self,
    ):
        text = """
flush left
"""
        return 1

    def clear(self):
        pass


def other():
    return 2
'''


@pytest.mark.parametrize(
    ("content", "tag"),
    [("", "1CD9"), ("a\n", "E3F6"), ("\ufeffa  \r\n", "E3F6"), ("hello\nworld\n", "6EB4"), ("😀\n", "356E")],
)
def test_tags_are_the_ones_that_omp_gives(content, tag):
    assert tag_of(decode(content.encode(), "a")) == tag


@pytest.mark.parametrize(
    ("operations", "result"),
    [
        ("PUT 2.=4:\n+X", "aXe"),
        ("PUT 2:\n+X\n+Y\nPUT 5:\n+Z", "aXYcdZ"),
        ("PUT <1:\n+X\nPUT >$:\n+Y\nPUT >2:\n+Z", "XabZcdeY"),
        ("PUT <3:\n+X\nPUT >2:\n+Y\nPUT <3:\n+Z", "abXYZcde"),
        ("PUT 2:\n+X\nPUT <2:\n+Y\nPUT >2:\n+Z", "aYXZcde"),
        ("CUT 1.=2\nPUT >4", "cdabe"),
        ("PUT <1 @x\nCUT 5 @x\nCUT 1 @y\nPUT 3.=4 @y", "eba"),
        ("CUT 1.=5", ""),
        ("PUT 1:\r\n+X\r\n\r\nCUT 2\r\n", "Xcde"),
    ],
)
def test_operations(tools, operations, result):
    assert tools.edited("a.txt", FIVE, operations) == "".join(f"{letter}\n" for letter in result)


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ("PUT 1:\n-a", "patch line 3"),
        ("+X", "body row"),
        ("PUT 1:\n+X\n\n+Y", "body row"),
        ("PUT 1:", "empty body"),
        ("", "no operation"),
        ("CUT 3.=2", "below its start"),
        ("CUT 0", "from 1"),
        ("PUT >6:\n+X", "only 5 lines"),
        ("CUT 1.=3\nPUT 3:\n+X", "overlaps"),
        ("PUT 1.=3:\n+X\nPUT >1:\n+Y", "overlaps"),
        ("PUT >1", "empty"),
        ("PUT >1 @nothing", "empty"),
        ("CUT 1\nPUT 2.=3", "name a register"),
        ("CUT 1\nPUT >3\nCUT 2\nPUT >4", "own @name"),
        ("REM\nCUT 1", "alone"),
        ("MV taken.txt", "does not exist yet"),
        ("MV ../out.txt", "outside"),
        ("PUT 1*:\n+X", "no block"),
        ("PUT 1:\n+\ud83d", "surrogate"),
    ],
)
def test_a_bad_patch_changes_nothing(tools, operations, message):
    first, path = tools.file("taken.txt", FIVE), tools.file("a.txt", FIVE)
    patch = f"{tools.header('a.txt')}\n{operations}\n{tools.header('taken.txt')}\nCUT 5 @other"
    assert message in tools.fails("edit", input=patch)
    assert (first.read_text(), path.read_text()) == (FIVE, FIVE)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\n", b"a\r\nX\r\nY\r\n"),
        (b"a\r\nb", b"a\r\nX\r\nY"),
        (b"a\rb\r", b"a\rX\rY\r"),
        (b"a\r\nb\nc\nd\r\ne\n", b"a\r\nX\nY\nc\nd\r\ne\n"),
        (b"\xef\xbb\xbfa \x0c\nb", b"\xef\xbb\xbfa \x0c\nX\nY"),
        (b"caf\xe9\nb\n", b"caf\xe9\nX\nY\n"),
        ("é\r\nb\r\n".encode("utf-16"), "é\r\nX\r\nY\r\n".encode("utf-16")),
    ],
)
def test_line_ends_and_encoding_are_kept(tools, before, after):
    assert tools.edited("a.txt", before, "PUT 2:\n+X\n+Y") == after


def test_text_is_not_mixed_into_an_unknown_encoding(tools):
    tools.file("a.txt", b"caf\xe9\n")
    assert "not UTF-8" in tools.fails("edit", input=f"{tools.header('a.txt')}\nPUT >1:\n+thé")


def test_an_empty_file_takes_an_insert(tools):
    assert tools.edited("a.txt", "", "PUT <1:\n+X\n+") == "X\n\n"


def test_mode_and_links_survive_and_a_move_makes_folders(tools):
    script = tools.file("run.sh", FIVE)
    script.chmod(0o750)
    (tools.project / "link").symlink_to("run.sh")
    tools("edit", input=tools.header("run.sh").replace("run.sh", "link") + "\nCUT 1")
    assert (tools.project / "link").is_symlink()
    reply = tools("edit", input=f'{tools.header("run.sh")}\nCUT 1\nMV "new bin/go.sh"')
    moved = tools.project / "new bin/go.sh"
    assert (moved.read_text(), moved.stat().st_mode & 0o777, script.exists()) == ("c\nd\ne\n", 0o750, False)
    tools("edit", input=f"{reply.splitlines()[0].removesuffix(' updated')}\nREM")
    assert not moved.exists()


@pytest.mark.parametrize(
    ("name", "content", "first", "lines"),
    [
        ("a.py", PYTHON, 1, "1-12"),
        ("a.py", PYTHON, 2, "2-9"),
        ("a.py", PYTHON, 3, "3-9"),
        ("a.py", PYTHON, 6, "6-8"),
        ("a.js", 'function f() {\n  g("}");\n}\nf();\n', 1, "1-3"),
        ("a.go", "package a\nfunc f() {\n\tif x {\n\t\tg()\n\t}\n\th()\n}\n", 3, "3-5"),
        ("a.rb", "class A\n  def f\n    1\n  end\n  def g\n  end\nend\n", 2, "2-4"),
        ("a.yml", "top:\n  a:\n    x: 1\n  b: 2\nnext: 3\n", 1, "1-4"),
        ("a.yml", "top:\n  a:\n    x: 1\n  b: 2\nnext: 3\n", 2, "2-3"),
        ("a.md", "# A\n## B\n```\n# code\n```\n### C\nx\n\n## D\n", 2, "2-7"),
        ("a.conf", 'server {\nname "}";\n}\nrest\n', 1, "1-3"),
        ("a.txt", "top\n\tone\n\n    two\n\nnext\n", 1, "1-4"),
    ],
)
def test_blocks(tools, name, content, first, lines):
    tools.file(name, content)
    assert f"is lines {lines}\n" in tools("edit", input=f"{tools.header(name)}\nPUT {first}*:\n+X")


def test_inserting_after_what_is_no_block_warns(tools):
    tools.file("a.txt", FIVE)
    assert "warning: no block" in tools("edit", input=f"{tools.header('a.txt')}\nPUT >1*:\n+X")


def test_the_reply_shows_new_numbers_and_its_tag_works(tools):
    tools.file("a.txt", "".join(f"old {n}\n" for n in range(1, 21)))
    body = "".join(f"\n+new {n}" for n in range(8))
    header, *rows = tools("edit", input=f"{tools.header('a.txt')}\nPUT 10:{body}").splitlines()
    assert [row.partition(":")[0] for row in rows] == ["8", "9", "10", "11", "…", "16", "17", "18", "19"]
    assert "unchanged" in tools("edit", input=f"{header.split()[0].lower()}\nPUT 18:\n+old 11")


@pytest.mark.parametrize("header", ["[a.txt]", "[a.txt#0000]"])
def test_a_missing_or_unknown_tag_reports_the_current_one(tools, header):
    tools.file("a.txt", "hello\nworld\n")
    assert "[a.txt#6EB4]" in tools.fails("edit", input=f"{header}\nCUT 1")


def test_a_wrong_path_is_put_right_by_its_tag(tools):
    path = tools.file("src/a.txt", FIVE)
    assert "warning" in tools("edit", input=tools.header("src/a.txt").replace("src/", "") + "\nCUT 1.=4")
    assert path.read_text() == "e\n"


def test_one_file_cannot_have_two_sections(tools):
    tools.file("a.txt", FIVE)
    header = tools.header("a.txt")
    assert "twice" in tools.fails("edit", input=f"{header}\nCUT 1\n{header.replace('[', '[./')}\nCUT 2")


@pytest.mark.parametrize(
    ("old", "live", "operations", "result"),
    [
        (FIVE, "0\n" + FIVE, "PUT 2:\n+X", "0\na\nX\nc\nd\ne\n"),
        (FIVE, "1\n2\n", "PUT <1:\n+X\nPUT >$:\n+Y", "X\n1\n2\nY\n"),
        (FIVE, "a\nB\nc\nD\ne\n", "CUT 3", "a\nB\nD\ne\n"),
        ("f\n}\ng\n}\n", "e\n}\nf\n}\ng\n}\n", "CUT 4", "e\n}\nf\n}\ng\n"),
        (FIVE, "a\nB\nc\nd\ne\n", "CUT 2", None),
        (FIVE, "a\nb\nnew\nc\nd\ne\n", "CUT 2.=3", None),
        (FIVE, "a\nb\nb\nc\nd\ne\n", "PUT 2:\n+X", None),
        (FIVE, "a\nB\nc\nd\nb\ne\n", "PUT 2:\n+X", None),
        (FIVE, FIVE + FIVE, "PUT >2:\n+X", None),
        (FIVE, FIVE + "f\n", "REM", None),
        (PYTHON, "import os\n" + PYTHON, "CUT 1*", "import os\n\n\ndef other():\n    return 2\n"),
        (PYTHON, PYTHON.replace("        return 1\n", ""), "CUT 2*", None),
        (PYTHON, PYTHON.replace("pass\n", "pass\n        more()\n"), "CUT 11*", None),
    ],
)
def test_a_stale_tag_is_followed_or_refused(tools, old, live, operations, result):
    path = tools.file("a.py", old)
    header = tools.header("a.py")
    path.write_text(live)
    output = tools.attempt("edit", input=f"{header}\n{operations}")
    assert (output.is_error, path.read_text()) == (result is None, result or live)
    assert "stale" in output.text


def test_a_change_that_keeps_the_tag_is_still_seen(tools):
    by_tag = {}
    for number in range(5000):
        content = f"version {number}\nend\n"
        if (other := by_tag.setdefault(tag_of(decode(content.encode(), "a")), content)) != content:
            break
    path = tools.file("a.txt", other)
    header = tools.header("a.txt")
    path.write_text(content)
    assert "stale" in tools.fails("edit", input=f"{header}\nCUT 1")


def test_named_registers_outlast_a_patch_only_if_it_succeeds(tools):
    tools.file("a.txt", FIVE)
    tools.fails("edit", input=f"{tools.header('a.txt')}\nCUT 1 @lost\nPUT >2 @unknown")
    tools("edit", input=f"{tools.header('a.txt')}\nCUT 1.=2 @kept\nCUT 3")
    assert tools.edited("b.txt", "x\r\n", "PUT >$ @kept") == "x\r\na\r\nb\r\n"
    for name in (" @lost", ""):
        assert "empty" in tools.fails("edit", input=f"{tools.header('b.txt')}\nPUT >${name}")


def test_no_text_of_a_file_is_stored(tools, token):
    tools.edited("a.txt", f"{token}\nan ordinary line\n", "CUT 1 @key\nPUT >$ @key")
    stored = b"".join(path.read_bytes() for path in paths.state_path().rglob("*") if path.is_file())
    assert b"an ordinary line" not in stored
    assert token.encode() not in stored
    assert (tools.project / "a.txt").read_text() == f"an ordinary line\n{token}\n"


def test_a_secret_is_not_cut_into_a_register_that_ends_with_the_call(tools, private_key):
    path = tools.file("deploy.txt", private_key)
    assert "holds a secret" in tools.fails("edit", input=f"{tools.header('deploy.txt')}\nCUT 9.=11 @part")
    assert path.read_text() == private_key


def test_a_row_of_imports_is_no_block(tools):
    tools.file("a.kt", "import a\nimport b\n")
    assert "no block" in tools.fails("edit", input=f"{tools.header('a.kt')}\nCUT 1*")


def test_a_failure_part_way_puts_every_file_back(tools, monkeypatch):
    files = [tools.file(name, FIVE) for name in "abc"]
    patch = f"{tools.header('a')}\nCUT 1\n{tools.header('b')}\nMV new/b\n{tools.header('c')}\nCUT 1"
    replace = Path.replace

    def failing(draft, target):
        if target.name == "c":
            raise OSError(5, "Input/output error")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert "Input/output error" in tools.fails("edit", input=patch)
    assert [path.read_text() for path in files] == [FIVE] * 3
    assert sorted(path.name for path in tools.project.iterdir()) == [".git", "a", "b", "c"]


def test_a_save_by_another_program_during_the_edit_is_not_lost(tools, monkeypatch):
    first, second = tools.file("a", FIVE), tools.file("b", FIVE)
    patch = f"{tools.header('a')}\nCUT 1\n{tools.header('b')}\nCUT 1"
    monkeypatch.setattr(commit.os, "fsync", lambda _: second.write_text("saved meanwhile\n"))
    assert "changed meanwhile" in tools.fails("edit", input=patch)
    assert (first.read_text(), second.read_text()) == (FIVE, "saved meanwhile\n")


def test_edits_at_the_same_time_all_arrive(tools):
    path = tools.file("a.txt", "".join(f"line {n}\n" for n in range(1, 6)))
    header = tools.header("a.txt")
    patches = [f"{header}\nPUT >{n}:\n+after {n}" for n in range(1, 6)]
    threads = [threading.Thread(target=tools, args=["edit"], kwargs={"input": patch}) for patch in patches]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert path.read_text() == "".join(f"line {n}\nafter {n}\n" for n in range(1, 6))


def test_a_pipe_is_refused_without_waiting(tools):
    os.mkfifo(tools.project / "pipe")
    assert "ordinary file" in tools.fails("edit", input="[pipe#1CD9]\nPUT <1:\n+X")


def test_an_edit_is_reported_as_done_when_the_ledger_cannot_be_written(tools, monkeypatch):
    def locked(_):
        raise StateError("the ledger is locked")

    monkeypatch.setattr(Ledger, "transaction", locked)
    assert tools.edited("a.txt", FIVE, "CUT 1.=4 @held") == "e\n"
    assert tools.edited("b.txt", "", "PUT >$ @held") == "a\nb\nc\nd\n"


def test_a_stale_edit_survives_a_neighbour_being_moved_away(tools):
    tools.file("a.txt", "a\nb\nc\nd\ne\n")
    header = tools.header("a.txt")
    path = tools.file("a.txt", "a\nc\nd\ne\nb\n")
    assert "stale" in tools.fails("edit", input=f"{header}\nPUT 2:\n+B")
    tools("edit", input=f"{header}\nPUT 3:\n+C")
    assert path.read_text() == "a\nC\nd\ne\nb\n"


def test_one_read_serves_more_edits_than_versions_are_kept(tools):
    path = tools.file("a.txt", "".join(f"old {n}\n" for n in range(10)))
    header = tools.header("a.txt")
    for n in range(10):
        tools("edit", input=f"{header}\nPUT {n + 1}:\n+new {n}")
    assert path.read_text() == "".join(f"new {n}\n" for n in range(10))
