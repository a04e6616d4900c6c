"""The originals of what was cut. A text must be redacted before it comes here."""

import hashlib
import time

from sidecar import jsonio
from sidecar.errors import StateError
from sidecar.ledger.store import Ledger, pack, unpack

RECALL = "sidecar_recall"  # the tool with which a model gets one back
_ID_DIGITS = 12  # digits cost a model fewer tokens than letters do


def id_of(text: str) -> str:
    least = 10 ** (_ID_DIGITS - 1)
    return str(least + int.from_bytes(hashlib.sha256(jsonio.utf8(text)).digest()) % (9 * least))


def pointer(archive_id: str) -> str:
    return f'{RECALL}(id="{archive_id}")'


def put(ledger: Ledger, conversation: str, text: str) -> str:
    """Keep a text for as long as the conversation is kept. The same text always gets the same id."""
    archive_id, blob = id_of(text), pack(text)
    with ledger.transaction() as connection:
        (held,) = connection.execute(
            "INSERT INTO archive VALUES (?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET used = excluded.used RETURNING text",
            (archive_id, time.time(), blob),
        ).fetchone()
        if held != blob and unpack(held) != text:
            raise StateError(f"the archive holds another text as {archive_id}")
        connection.execute("INSERT OR IGNORE INTO archive_users VALUES (?, ?)", (conversation, archive_id))
    return archive_id


def get(ledger: Ledger, archive_id: str) -> str | None:
    if not (archive_id.isascii() and archive_id.isdecimal()):
        return None
    rows = ledger.query("SELECT text FROM archive WHERE id = ?", (archive_id,))
    return unpack(rows[0][0]) if rows else None
