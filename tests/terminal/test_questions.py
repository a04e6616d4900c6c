"""Approvals, `sudo_run`, `ask_user`, the picker and the title, through `sidecar run` in a real terminal."""

import json
import secrets
import threading

import pytest

from support.provider import Call, Reply, Stall, shell

# A stand-in. Like sudo it asks on the terminal, up to three times. Unlike sudo it leaves echo as it finds it.
SUDO = """for try in 1 2 3; do
  printf '[sudo] password for dev: ' >/dev/tty; read -r typed </dev/tty; echo
  [ "$(echo "$typed" | cksum)" = "{checksum}" ] && exec "$@"
  echo 'Sorry, try again.'
done
echo 'sudo: 3 incorrect password attempts'; exit 1"""
HOTKEY = "\x1c"


def last_result(provider):
    return provider.requests[-1].results[-1].text


@pytest.mark.parametrize(("keys", "runs"), [("1\r", True), ("3\r", False)])
def test_an_approval(workspace, provider, toy, keys, runs):
    provider.script(shell("touch made"), "Finished.")
    window = toy(mode="ask")
    window.type("go\r")
    window.wait_for("touch made")
    assert window.on_alternate_screen
    window.answer(keys)
    window.wait_for("model: Finished.")
    window.wait_for("repainted")
    assert "toy agent" in window.text
    assert (workspace.project / "made").exists() == runs


def test_for_this_run_is_asked_once(workspace, provider, toy):
    provider.script(shell("echo x >> made"), shell("echo x >> made"), "Finished.")
    window = toy(mode="ask")
    window.type("go\r")
    window.answer("2\r")
    window.wait_for("model: Finished.")
    assert (workspace.project / "made").read_text() == "x\nx\n"


def test_an_agent_that_dies_closes_the_dialog(provider, toy):
    provider.script(shell("touch made"))
    window = toy(mode="ask")
    window.type("go\r")
    window.wait_for("allow this?")
    window.child.kill(15)
    assert window.ended() == -15
    assert not window.on_alternate_screen


def test_ctrl_c_in_mid_reply_leaves_the_proxy_alive(provider, toy):
    release = threading.Event()
    provider.script(Reply(["Half", Stall(release), "the rest"]), "Second.")
    window = toy()
    window.type("one\r")
    window.until(lambda: provider.requests)
    window.type("\x03")
    window.wait_for("interrupted")
    release.set()
    window.type("two\r")
    window.wait_for("model: Second.")
    assert window.text.count("interrupted") == 1


@pytest.fixture
def password(workspace):
    password = f"pw {secrets.token_hex(4)}"
    checksum = workspace.run("sh", "-c", f"echo '{password}' | cksum").stdout.strip()
    workspace.add_program("sudo", SUDO.format(checksum=checksum))
    return password


def test_the_password_goes_to_sudo_and_nowhere_else(workspace, provider, toy, password):
    command = "cat; pwd; echo oops >&2; exit 3"
    provider.script(Call("sudo_run", {"command": command, "reason": "To look."}), "Finished.")
    window = toy()
    window.type("go\r")
    window.answer("y\r")
    window.wait_for("password for dev:")
    window.type("wrong\r")
    window.wait_for("Sorry, try again.")
    window.type(f"{password}\r")
    window.wait_for("model: Finished.")
    window.type("\x04")
    window.ended()
    assert last_result(provider) == f"Exit code 3\n{workspace.project}\noops"
    stored = [file.read_bytes() for file in workspace.home.rglob("*") if file.is_file()]
    assert not any(password.encode() in data for data in [window.output, *stored, provider.requests[-1].raw])


@pytest.mark.parametrize("keys", [["n\r"], ["y\r", "\x1b"]])
def test_sudo_run_refused(workspace, provider, toy, password, keys):
    provider.script(Call("sudo_run", {"command": "touch made", "reason": "Because."}), "Finished.")
    window = toy()
    window.type("go\r")
    window.answer(keys[0])
    if keys[1:]:
        window.wait_for("password for dev:")
        window.type(keys[1])
    window.wait_for("model: Finished.")
    assert last_result(provider).startswith("Not run")
    assert not (workspace.project / "made").exists()


def test_a_root_command_can_be_stopped(workspace, provider, toy):
    workspace.add_program("sudo", 'exec "$@"')
    provider.script(
        Call("sudo_run", {"command": "echo $((6*7)); sleep 300", "reason": "Why not."}), "Finished."
    )
    window = toy()
    window.type("go\r")
    window.answer("y\r")
    window.wait_for("42")
    window.type("\x03")
    window.wait_for("model: Finished.")
    assert last_result(provider) == "The user stopped it.\n42"


def test_ask_user(provider, toy):
    options = [
        {"id": "pg", "label": "Postgres"},
        {"id": "lite", "label": "SQLite", "description": "One file"},
    ]
    questions = [
        {"id": "db", "question": "Which database?", "options": options, "defaultOptionId": "pg"},
        {"id": "name", "question": "What name?", "options": None},
        {"id": "port", "question": "Which port?", "options": ["80"], "allowCustom": True},
    ]
    provider.script(
        Call("ask_user", {"questions": []}), Call("ask_user", {"questions": questions}), "Finished."
    )
    window = toy()
    window.type("go\r")
    window.answer("2\rżółx\x7fw\r2\r8080\r")
    window.wait_for("model: Finished.")
    assert provider.requests[1].results[-1].text.startswith("Bad arguments")
    assert json.loads(last_result(provider)) == {"db": "lite", "name": "żółw", "port": "8080"}


@pytest.mark.parametrize("hotkey", [HOTKEY, "\x1b[92;5u"])
def test_the_picker_changes_a_setting_from_the_next_turn(workspace, provider, toy, hotkey):
    provider.script("First.", shell("touch made"), "Second.")
    window = toy(mode="guard")
    window.type("one\r")
    window.wait_for("model: First.")
    window.type(hotkey)
    window.answer("mode\rread\r")
    window.wait_for("mode is now read-only")
    window.type("\x1b")
    window.until(lambda: not window.on_alternate_screen and "read-only" in window.screen.title)
    window.type("two\r")
    window.wait_for("model: Second.")
    assert not (workspace.project / "made").exists()
    assert workspace.sidecar("set", "mode").stdout == "read-only\n"


def test_optimizer_makes_no_model_call(provider, toy):
    provider.script("Hello.")
    window = toy()
    window.type("/optimizer caveman full\r")
    window.until(lambda: "caveman is now full" in window.text and window.screen.title.startswith("[Cv "))
    assert provider.requests == []
    window.type("hi\r")
    window.wait_for("model: Hello.")


@pytest.mark.parametrize(
    ("icons", "title"),
    [("ascii", "[Pt Tt guard] toy"), ("nerd", "[\uf0c4 \uf044 guard] toy"), ("off", "toy")],
)
def test_the_title_comes_before_the_agents_own(toy, icons, title):
    window = toy(icons=icons, ponytail="lite")
    window.until(lambda: window.screen.title == title)
    window.type("\x04")
    window.ended()
    assert window.output.count(b"\x1b[22;0t") == window.output.count(b"\x1b[23;0t") == (icons != "off")


def test_a_script_of_the_models_cannot_sudo_but_the_person_can(workspace, provider, toy):
    workspace.add_program("sudo", "echo as root")
    workspace.add_program("setup", "sudo true")
    provider.script(shell("setup"), "Finished.")
    window = toy()
    window.type("go\r")
    window.wait_for("model: Finished.")
    assert last_result(provider).startswith("sidecar: stopped sudo")
    window.until(lambda: "1 stopped" in window.screen.title)
    window.type("!setup\r")
    window.wait_for("as root")
