"""The reports on a year of use: four agents a day, with every kind of entry, and a full list of requests.

uv run bench/stats.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from sidecar.ledger.store import Ledger
from sidecar.top import snapshot
from support import ledgers

MORE_FEATURES = 8


def cpu_milliseconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "sidecar", *arguments], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def main():
    ledger = Ledger.default()
    ledgers.fill(ledger, days=365, requests=60)
    for number in range(MORE_FEATURES):
        ledger.write(
            "INSERT INTO daily SELECT day, project, agent, variant, host, model, band, book, ?, count, input,"
            " cache_read, cache_write, cache_write_1h, output, usd FROM daily"
            " WHERE name = 'shrink: archive'",
            (f"feature {number}",),
        )
    ((rows, requests),) = ledger.query("SELECT count(*), sum(count * (book = 'spent')) FROM daily")
    print(f"{requests:,} requests in {rows:,} rows; CPU time, best of three")
    for command in (["stats"], ["stats", "--json"], ["usage"], ["log"]):
        print(f"{' '.join(command):<16}{min(cpu_milliseconds(*command) for _ in range(3)):6.0f} ms")
    snapshot.take(ledger)
    start = time.process_time()
    snapshot.take(ledger)
    print(f"{'a reading by top':<16}{1000 * (time.process_time() - start):6.0f} ms")


with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
    os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_STATE_HOME"]
    main()
