"""Keeping the ledger within its limits.

What was sent for each text is recorded apart from the archive, so dropping an original changes no request.
Those records go only when their conversation has not been resumed for a year.
"""

import time
from itertools import batched
from typing import NamedTuple

from sidecar.ledger import kept
from sidecar.ledger.store import Ledger

HISTORY_DAYS = 365
_DAY = 86400
_BATCH = 50  # rows for one transaction: running proxies wait for the same lock
_VACUUM_PAGES = 500

# An original is in use for as long as any conversation that points at it is.
_ORIGINALS_NEWEST_FIRST = """
SELECT archive.id, length(text), max(used, coalesce(max(seen), 0)) AS last_use
FROM archive LEFT JOIN archive_users USING (id) LEFT JOIN conversations ON conversations.id = conversation
GROUP BY archive.id ORDER BY last_use DESC, used DESC
"""


class Plan(NamedTuple):
    originals: list[str]
    freed_bytes: int
    kept_bytes: int
    conversations: list[str]
    history_cutoff: float


def plan(ledger: Ledger, days: int, megabytes: int) -> Plan:
    now = time.time()
    originals, freed, total = [], 0, 0
    for archive_id, size, last_use in ledger.query(_ORIGINALS_NEWEST_FIRST):
        total += size
        if last_use < now - days * _DAY or total > megabytes * 10**6:
            originals.append(archive_id)
            freed += size
    cutoff = now - max(days, HISTORY_DAYS) * _DAY
    stale = ledger.query("SELECT id FROM conversations WHERE seen < ?", (cutoff,))
    return Plan(originals, freed, total - freed, [row[0] for row in stale], cutoff)


def carry_out(ledger: Ledger, plan: Plan) -> None:
    for batch in batched(plan.originals, _BATCH):
        with ledger.transaction() as connection:
            connection.executemany("DELETE FROM archive WHERE id = ?", [(each,) for each in batch])
    for conversation in plan.conversations:
        with ledger.transaction() as connection:
            stale = (conversation, plan.history_cutoff)
            if connection.execute("DELETE FROM conversations WHERE id = ? AND seen < ?", stale).rowcount:
                connection.execute("DELETE FROM kept WHERE key = ?", (conversation,))
    oldest = ledger.query("SELECT at FROM audit ORDER BY id LIMIT 1")
    if oldest and oldest[0][0] < plan.history_cutoff:
        ledger.write("DELETE FROM audit WHERE at < ?", (plan.history_cutoff,))
    free_pages = ledger.query("PRAGMA freelist_count")[0][0]
    for _ in range(0, free_pages, _VACUUM_PAGES):
        ledger.query(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")


def daily(ledger: Ledger, days: int, megabytes: int) -> None:
    """Prune, unless some process has done so today."""
    today = time.strftime("%Y-%m-%d")
    if kept.get(ledger, "prune", "day") != today:
        kept.put(ledger, "prune", "day", today)
        carry_out(ledger, plan(ledger, days, megabytes))
