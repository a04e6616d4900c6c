"""`sidecar sh`."""

import pytest

from support.window import open_window
from support.workspace import SIDECAR


def test_it_behaves_as_a_shell(workspace):
    done = workspace.sidecar("sh", "-c", 'echo "$0 $1"; [ -t 1 ] || echo piped >&2; exit 7', "a", "-b")
    assert (done.returncode, done.stdout, done.stderr) == (7, "a -b\n", "piped\n")
    assert workspace.sidecar("sh", "--", "printf", "[%s]", "a b", "$c").stdout == "[a b][$c]"
    assert workspace.sidecar("sh", "-ec", "false; exit 0").returncode == 1


def test_with_a_terminal_the_command_gets_one(workspace):
    with open_window(workspace, SIDECAR, "sh", "-c", "stty size; read a; echo got $a; exit 3") as window:
        window.wait_for("24 100")
        window.type("it\r")
        assert window.ended() == 3
        assert window.text.endswith("got it")


def test_the_guard_and_the_shims_apply(workspace):
    workspace.add_program("sudo", "echo as root")
    workspace.add_program("setup", "sudo true")
    for line in ("echo first; sudo true", "setup"):
        done = workspace.sidecar("sh", "-c", line)
        assert (done.returncode, done.stdout) == (126, "")
        assert done.stderr.startswith("sidecar: stopped")


@pytest.mark.parametrize(("keys", "status"), [("y\r", 0), ("n\r", 126)])
def test_an_ask_is_put_to_the_person(workspace, keys, status):
    env = {"SIDECAR_MODE": "ask"}
    assert workspace.sidecar("sh", "-c", "touch made", env=env).returncode == 126
    with open_window(workspace, SIDECAR, "sh", "-c", "touch made", env=env) as window:
        window.answer(keys)
        assert window.ended() == status
    assert (workspace.project / "made").exists() == (status == 0)


def test_rtk_runs_what_is_safe_and_leaves_no_trace(workspace):
    workspace.add_rtk()
    (workspace.project / "new.txt").touch()
    bare = workspace.run("git", "status").stdout
    shortened = workspace.sidecar("sh", "-c", "git status").stdout
    assert "new.txt" in shortened
    assert len(shortened) < len(bare)
    assert workspace.sidecar("sh", "-c", "git status | cat").stdout == bare
    assert not list(workspace.home.rglob("*.db"))
