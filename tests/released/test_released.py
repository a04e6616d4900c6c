"""What each release stored opens whole, and its conversations go on with the same bytes.

Each folder here holds what `record.py` recorded with one release.
"""

import contextlib
import gzip
import json
import shutil
import sqlite3
import ssl
import time
from pathlib import Path

import httpx
import pytest

from support.provider import Think
from support.relay import without_marks
from support.scenes import log_line, recall

TIMES = {"conversations": "seen", "replies": "at", "archive": "used", "audit": "at", "memories": "at"}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def expected(request, workspace):
    """The user's state and settings are as that release left them a moment ago."""
    state, config = workspace.home / ".local/state/sidecar", workspace.home / ".config/sidecar"
    state.mkdir(parents=True)
    config.mkdir(parents=True)
    shutil.copy(request.param / "config.toml", config)
    (state / "ledger.db").write_bytes(gzip.decompress((request.param / "ledger.db.gz").read_bytes()))
    with contextlib.closing(sqlite3.connect(state / "ledger.db")) as ledger, ledger:
        (age,) = ledger.execute("SELECT ? - max(at) FROM replies", [time.time()]).fetchone()
        for table, column in TIMES.items():
            ledger.execute(f"UPDATE {table} SET {column} = {column} + ?", [age])
        ledger.execute("UPDATE memories SET project = ?", [str(workspace.project)])
    return json.loads(gzip.decompress((request.param / "expected.json.gz").read_bytes()))


def test_conversations_resume_with_the_same_bytes(workspace, provider, expected):
    provider.binds = True
    with workspace.running() as env:
        trust = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
        agent = httpx.Client(proxy=env["HTTPS_PROXY"], verify=trust, trust_env=False, timeout=60)
        for client, then in expected["resumed"].items():
            provider.script([Think(), recall(lines="400")], "Found.")
            reply = agent.post(then["url"], content=then["from_agent"], headers=then["headers"])
            assert "Found." in reply.text, client
            resumed, recalled = provider.requests[-2:]
            assert before_the_prompt(resumed.content) == before_the_prompt(then["to_provider"]), client
            assert recalled.results[-1].text == f"{log_line(400)}\n"
    assert provider.refused == []


def before_the_prompt(content):
    """All but the newest message, which gets today's notes, and the cache marks, which move."""
    body = without_marks(json.loads(content))
    request = body.get("request", body)
    (history,) = (request[key] for key in ("messages", "input", "contents") if key in request)
    del history[next(at for at, message in enumerate(history) if "What is left?" in json.dumps(message)) :]
    assert len(history) >= 6
    return json.dumps(body)


def test_settings_books_memories_and_the_audit_trail_are_whole(workspace, expected):
    status = workspace.sidecar("status")
    assert (status.returncode, status.stderr) == (0, "") and "full" in status.stdout
    now, then = json.loads(workspace.sidecar("stats", "--json").stdout)["total"], expected["stats"]["total"]
    for figure in ("requests", "prompt_tokens", "output_tokens", "spent_usd"):
        assert now[figure] == then[figure]
    assert "We chose Postgres." in workspace.sidecar("memory").stdout
    assert workspace.sidecar("log", "--kind", "stopped").stdout.count("bash sudo id") == len(
        expected["resumed"]
    )
