"""Record what a release stores, for test_released.py. Run it once at each release, with that release:

PYTHONPATH=tests python tests/released/record.py tests/released/VERSION
"""

import contextlib
import gzip
import json
import shutil
import sqlite3
import sys
from pathlib import Path

from support.clients import CLIENTS
from support.provider import Provider, Think, shell
from support.scenes import long_log, made_up_key
from support.workspace import Workspace

FOLDER = Path("/tmp/released")  # its name is in the ledger
SETTINGS = {"caveman": "full", "memory": "local", "compact": "on", "cache_ttl": "1h", "archive_mb": "300"}


def record(target, workspace, provider):
    for key, value in SETTINGS.items():
        workspace.sidecar("set", key, value).check_returncode()
    with workspace.running() as env:
        clients = [kind(env, True) for kind in CLIENTS]
        for client in clients:
            provider.script([Think(), shell("sudo id")], [Think(), shell("env"), shell("./build")], "Built.")
            client.say("Build it.")
            client.answer(f"STRIPE_KEY={made_up_key()}", long_log())
        summariser = CLIENTS[0](env, True)
        summariser.tools, summariser.extra = {}, {"system": "You are a context summarization assistant."}
        provider.script("We chose Postgres.")
        summariser.say("Summarise this.")

    stats = json.loads(workspace.sidecar("stats", "--json").stdout)
    with contextlib.closing(sqlite3.connect(workspace.home / ".local/state/sidecar/ledger.db")) as ledger:
        (target / "ledger.db.gz").write_bytes(gzip.compress(ledger.serialize()))
    shutil.copy(workspace.home / ".config/sidecar/config.toml", target)

    resumed = {}
    with workspace.running() as env:
        for client in clients:
            client.connect(env)
            provider.script("Nothing.")
            client.say("What is left?")
            sent = provider.requests[-1]
            resumed[type(client).__name__] = {
                "url": f"https://{sent.host}{sent.path}",
                "headers": {
                    name: value for name, value in sent.headers.items() if name == "anthropic-version"
                },
                "from_agent": client.sent[-1].decode(),
                "to_provider": sent.content.decode(),
            }
    expected = json.dumps({"stats": stats, "resumed": resumed})
    (target / "expected.json.gz").write_bytes(gzip.compress(expected.encode()))


if __name__ == "__main__":
    FOLDER.mkdir()
    try:
        with Provider(binds=True) as provider:
            record(Path(sys.argv[1]), Workspace(FOLDER, provider), provider)
    finally:
        shutil.rmtree(FOLDER)
