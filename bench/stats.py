"""The reports on a day and on a year of use: four agents a day, and every kind of entry.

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

from sidecar.ledger import story
from sidecar.ledger.store import Ledger
from sidecar.top import snapshot
from support import ledgers

MORE_FEATURES = 8
LONG = 2000  # requests of the one long conversation


def cpu_milliseconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "sidecar", *arguments], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def tell(ledger, requests):
    """The newest requests become one conversation, with a result of 100 lines each, half of them cut."""
    for (id,) in ledger.query("SELECT id FROM requests ORDER BY id DESC LIMIT ?", [requests]):
        lines = [f"src/module_{id}.py:{number}: a line of the output" for number in range(100)]
        whole, cut = "\n".join(lines), "\n".join([*lines[:10], "[…]", *lines[-10:]])
        output = story.Output("1", "bash", *((cut, whole) if id % 2 else (whole,)))
        told = story.Story(
            outputs=[output], reply="Next.", calls=[story.Called("1", "bash", {"command": "ls"})]
        )
        sql = "UPDATE requests SET conversation = 'long', story = ? WHERE id = ?"
        ledger.write(sql, [story.put(ledger, "long", told), id])


def main(days, told):
    ledger = Ledger.default()
    ledgers.fill(ledger, days=days, requests=60)
    tell(ledger, told)
    for number in range(MORE_FEATURES):
        ledger.write(
            "INSERT INTO daily SELECT day, project, agent, variant, host, model, band, book, ?, count, input,"
            " cache_read, cache_write, cache_write_1h, output, usd FROM daily"
            " WHERE name = 'shrink: archive'",
            (f"feature {number}",),
        )
    ((rows, requests),) = ledger.query("SELECT count(*), sum(count * (book = 'spent')) FROM daily")
    print(f"{requests:,} requests in {rows:,} rows, {told:,} of them shown; CPU time, best of three")
    for command in ("stats", "usage", "log", "status --line", "show", "show --json", "show --html /dev/null"):
        print(f"{command:<24}{min(cpu_milliseconds(*command.split()) for _ in range(3)):6.0f} ms")
    snapshot.take(ledger)
    start = time.process_time()
    snapshot.take(ledger)
    print(f"{'a reading by top':<24}{1000 * (time.process_time() - start):6.0f} ms")


for size in ((1, 20), (365, LONG)):
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_STATE_HOME"]
        main(*size)
