"""The service, with `sidecar approve` and the shims of `sidecar env`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.port import after_eval, ask, serving, unused_port
from support.provider import shell
from support.window import open_window
from support.workspace import SIDECAR


@pytest.fixture(autouse=True)
def own_port(workspace):
    with unused_port() as port:
        workspace.env["SIDECAR_PORT"] = str(port)
        yield


def test_the_service_asks_only_while_approve_is_attached(workspace, provider):
    provider.script(shell("touch one"), "Nobody.", shell("touch two"))
    with serving(workspace), ThreadPoolExecutor() as pool:
        env = after_eval(workspace, "env", env={"SIDECAR_MODE": "ask"})
        assert "touch one" not in ask(env).text
        with open_window(workspace, SIDECAR, "approve") as window:
            window.wait_for("Waiting for approvals")
            reply = pool.submit(ask, env)
            window.answer("1\r")
            assert "touch two" in reply.result().text
            window.until(lambda: not window.on_alternate_screen)
            window.type("\x03")
            assert window.ended() == 0


def test_approve_without_a_service_or_a_terminal_says_so(workspace):
    assert "needs a terminal" in workspace.sidecar("approve").stderr
    with open_window(workspace, SIDECAR, "approve") as window:
        assert window.ended() == 2
        assert "sidecar serve" in window.text


def test_in_a_registered_shell_the_person_may_and_the_agent_may_not(workspace):
    workspace.add_program("sudo", "echo as root")
    both = f"sudo true; {SIDECAR} set mode ask"
    with serving(workspace):
        env = after_eval(workspace, "env")
        assert workspace.run("sh", "-c", both, env=env).stdout == "as root\nmode = ask\n"
        (workspace.bin / "claude").symlink_to("/bin/sh")
        done = workspace.run("claude", "-c", f"{both}; true", env=env)
    assert done.stdout == ""
    assert "stopped sudo" in done.stderr
    assert "an agent cannot" in done.stderr
