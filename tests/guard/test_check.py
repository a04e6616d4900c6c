import json
import subprocess

from support.workspace import SIDECAR


def check_lines(workspace, data):
    done = subprocess.run(
        [SIDECAR, "check", "--jsonl"],
        input=data,
        capture_output=True,
        cwd=workspace.project,
        env=workspace.env,
    )
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def test_one_command(workspace):
    allowed = workspace.sidecar("check", "rm", "-rf", "build")
    assert (allowed.returncode, allowed.stdout) == (0, "allow\n")
    denied = workspace.sidecar("check", "sudo \x1b[2J")
    assert denied.returncode == 1
    assert denied.stdout.startswith("deny (privilege)")
    assert "\x1b" not in denied.stdout


def test_no_command(workspace):
    done = workspace.sidecar("check")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_lines_under_the_repositorys_settings(workspace):
    (workspace.project / ".sidecar.toml").write_text('deny = ["make"]\nmode = "off"')
    data = b'\xef\xbb\xbf{"command": "ls \\ud83d", "id": 1}\r\n\r\n'
    data += b'{"command": "git clean -f"}\n{"command": "make"}'
    done, answers = check_lines(workspace, data)
    assert (done.returncode, [answer["verdict"] for answer in answers]) == (0, ["allow", "ask", "deny"])
    assert "uncommitted work" in answers[1]["reason"]


def test_a_bad_line_is_denied_and_the_rest_are_judged(workspace):
    done, answers = check_lines(
        workspace, b'ls\n{"command": 1}\n' + b" " * (9 << 20) + b'x\n{"command": "ls"}\n'
    )
    assert (done.returncode, [answer["verdict"] for answer in answers]) == (
        2,
        ["deny", "deny", "deny", "allow"],
    )
    assert b"line 2" in done.stderr
