import json
import time
from pathlib import Path

import pytest

from sidecar import paths
from sidecar.cli import main
from sidecar.conversation import Usage
from sidecar.ledger import audit
from sidecar.ledger.store import Ledger
from support import ledgers
from support.clients import Anthropic
from support.planted import made_up
from support.provider import shell
from support.scenes import long_log

TOKEN = made_up("ghp_{a36}")


@pytest.fixture
def sidecar(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def sidecar(*arguments, status=0):
        assert main(list(arguments)) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return sidecar


@pytest.mark.parametrize("command", ["stats", "usage", "log"])
def test_before_any_use(sidecar, command):
    assert "yet" in sidecar(command)


def test_the_tables_add_up(sidecar):
    ledgers.fill(Ledger.default(), days=3, requests=8)
    report = json.loads(sidecar("stats", "--json"))
    for table in ("by_day", "by_project", "by_agent", "by_model", "by_variant"):
        for figure in ("requests", "spent_usd", "saved_usd"):
            total = sum(row[figure] for row in report[table].values())
            assert total == pytest.approx(report["total"][figure], abs=1e-4)
    assert len(json.loads(sidecar("stats", "--json", "--days", "2"))["by_day"]) == 2
    assert f"Spent   ${report['total']['spent_usd']:.2f}" in sidecar("stats")


def test_a_loss_and_an_unknown_price_are_shown_as_such(sidecar):
    ledger, local = Ledger.default(), ("Hi", "pi", "shop", "localhost", "home\x1b[2J-made")
    ledgers.add_request(ledger, time.time(), ledgers.WORK[1], Usage(input=1_000_000), Usage(input=-100_000))
    ledgers.add_request(ledger, time.time(), local, Usage(input=5), Usage())
    shown = sidecar("stats")
    assert "Saved   -$0.30" in shown
    assert "no price is known: home\\x1b[2J-made" in shown
    assert "unknown" in sidecar("stats", "--by", "model")


def test_usage(sidecar):
    ledgers.fill(Ledger.default(), days=1, requests=5)
    assert all(text in sidecar("usage") for text in ("5 hours", "74%", "resets in 1h 29m", "Fix the flaky"))
    newest = json.loads(sidecar("usage", "--json"))["conversations"][0]
    assert newest["context_fill"] == newest["context_tokens"] / newest["context_window"]


def test_log(sidecar):
    ledger = Ledger.default()
    audit.add(ledger, "c1", "stopped", {"call": "sudo \x1b[2Jls\nrm", "reason": "It needs root."})
    audit.add(ledger, None, "gate", {"status": "passed", "confidence": 0})
    first, second = sidecar("log").splitlines()
    assert first.endswith("sudo \\x1b[2Jls\\nrm: It needs root.")
    assert second.endswith("passed")
    assert json.loads(sidecar("log", "--json", "--kind", "gate"))["detail"]["status"] == "passed"


@pytest.mark.parametrize(
    "arguments", [["stats", "--days", "0"], ["log", "-n", "-1"], ["top"], ["report", "-o", "."]]
)
def test_bad_input_is_one_line(sidecar, arguments):
    assert len(sidecar(*arguments, status=2).splitlines()) == 1


def test_a_report_is_redacted_whatever_the_settings(sidecar, monkeypatch, tmp_path):
    password = made_up("{l16}")
    for name, value in {
        "SIDECAR_SECRETS": "off",
        "SIDECAR_ALLOW_SECRETS": TOKEN,
        "DB_PASSWORD": password,
    }.items():
        monkeypatch.setenv(name, value)
    (paths.state_dir() / "sidecar.log").write_text(f"failed with {password} in {tmp_path}/shop\n")
    text = Path(
        sidecar("report", "bug", "It hangs", "--happened", f"used {TOKEN}", "--logs").strip()
    ).read_text()
    assert text.startswith("# Bug: It hangs")
    assert text.count("[SECRET:") == 2
    assert not any(private in text for private in (TOKEN, password, str(tmp_path)))


def test_a_report_can_be_about_broken_settings_and_never_overwrites(sidecar, monkeypatch, tmp_path):
    monkeypatch.setenv("SIDECAR_MODE", "gaurd")
    sidecar("report", "Dark mode", "--wanted", "A darker one", "-o", "wish.md")
    assert "File exists" in sidecar("report", "-o", "wish.md", status=2)
    assert (tmp_path / "wish.md").read_text().startswith("# Feature: Dark mode")


def test_a_real_run_leaves_receipts_and_no_secret_on_disk(workspace, provider):
    provider.script([shell("make")], "Built.")
    with workspace.running() as env:
        client = Anthropic(env, stream=True)
        client.say("Build it.")
        client.answer(f"{long_log()}\npushed with {TOKEN}")
        client.http.close()
    report = json.loads(workspace.sidecar("stats", "--json").stdout)
    assert report["total"]["requests"] == 2
    assert report["total"]["saved_usd"] > 0
    assert "hidden github-token (1)" in workspace.sidecar("log").stdout
    assert not [
        path for path in workspace.home.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]


def logged(kind, model, usage):
    reply = {"id": "m", "role": "assistant", "model": model, "content": [], "usage": usage}
    return [
        {"type": kind or role, "id": role, "timestamp": "2027-01-04T10:00:00Z", "message": message}
        for role, message in (("user", {"role": "user", "content": "Hi."}), ("assistant", reply))
    ]


COUNTED = {"input_tokens": 100_000, "output_tokens": 1000}
ADVISED = {
    "iterations": [
        COUNTED | {"type": "message"},
        COUNTED | {"type": "advisor_message", "model": "claude-opus-5-6"},
    ]
}
EXPORTED = {
    "role": "assistant",
    "modelID": "gpt-5.5",
    "tokens": {"input": 100_000, "output": 600, "reasoning": 400},
}


@pytest.mark.parametrize(
    ("records", "cost"),
    [
        (
            logged("message", "claude-sonnet-4-6", {"cacheWrite": 100_000, "cttl": {"ephemeral1h": 100_000}}),
            0.6,
        ),
        (logged("", "claude-opus-5-6", COUNTED | {"speed": "fast"}), 0.84),
        (logged("", "claude-sonnet-4-6", COUNTED | ADVISED), 0.735),
        ([{"info": {}, "messages": [{"info": EXPORTED, "parts": []}]}], 0.53),
    ],
)
def test_a_log_costs_what_its_agent_reports(sidecar, tmp_path, records, cost):
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert json.loads(sidecar("replay", "--json", str(log)))["total"]["cost_usd"] == pytest.approx(cost)
