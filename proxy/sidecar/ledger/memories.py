"""Local memories, by project. Texts must be redacted before they come here."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sidecar.errors import SidecarError
from sidecar.ledger.store import Ledger


class Memory(NamedTuple):
    id: int
    at: float
    project: str
    text: str


def add(ledger: Ledger, project: Path, text: str, at: float | None = None) -> None:
    """A text that the project already has is not added again."""
    row = (at or time.time(), str(project), hashlib.sha256(text.encode()).hexdigest(), text)
    ledger.write("INSERT OR IGNORE INTO memories (at, project, digest, text) VALUES (?, ?, ?, ?)", row)


def latest(ledger: Ledger, project: Path | None, limit: int = -1) -> list[Memory]:
    """Newest first; of every project if none is named."""
    where, parameters = ("WHERE project = ?", [str(project)]) if project else ("", [])
    sql = f"SELECT id, at, project, text FROM memories {where} ORDER BY at DESC, id DESC LIMIT ?"
    return [Memory._make(row) for row in ledger.query(sql, [*parameters, limit])]


def rewrite(ledger: Ledger, memory: Memory, text: str) -> None:
    """It keeps its place in time. The new text is stored before the old one goes."""
    if not text.strip():
        raise SidecarError("a memory cannot be empty: forget it instead")
    if text != memory.text:
        add(ledger, Path(memory.project), text, memory.at)
        forget(ledger, [memory.id])


def forget(ledger: Ledger, ids: Iterable[int]) -> None:
    with ledger.transaction() as connection:
        connection.execute("PRAGMA secure_delete = ON")  # or the text stays in the file's free pages
        connection.executemany("DELETE FROM memories WHERE id = ?", [(id,) for id in ids])
    ledger.query("PRAGMA wal_checkpoint(TRUNCATE)")
