"""The versions behind tags, kept between processes as keyed digests of their lines, never as text."""

import hashlib
import os
import time
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

from sidecar.jsonio import utf8
from sidecar.ledger.store import Ledger
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.hashline.tags import tag_of

VERSIONS_PER_PATH = 6
MAX_VERSIONS = 600
type Digests = Sequence[int]


class Snapshots:
    def __init__(self, ledger: Ledger, key: bytes) -> None:
        self._ledger = ledger
        self._keyed = hashlib.blake2s(key=hashlib.sha256(key).digest(), digest_size=8)

    def digests(self, text: Text) -> Digests:
        return array("Q", self._packed(text.trimmed))

    def remember(self, path: Path, text: Text) -> str:
        """Keep this version, and return its tag."""
        tag, whole, name = tag_of(text), self._whole(text), os.fsencode(path)
        with self._ledger.transaction() as connection:
            touch = "UPDATE snapshots SET used = ? WHERE path = ? AND tag = ? AND whole = ?"
            if connection.execute(touch, (time.time(), name, tag, whole)).rowcount:
                return tag
        row = (name, tag, time.time(), whole, self._packed(text.trimmed))
        with self._ledger.transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", row)
            connection.execute(
                """DELETE FROM snapshots WHERE
                rowid IN (SELECT rowid FROM snapshots WHERE path = ? ORDER BY used DESC LIMIT -1 OFFSET ?)
                OR rowid IN (SELECT rowid FROM snapshots ORDER BY used DESC LIMIT -1 OFFSET ?)""",
                (name, VERSIONS_PER_PATH, MAX_VERSIONS),
            )
        return tag

    def is_current(self, path: Path, tag: str, text: Text) -> bool:
        """One change in 65,536 keeps the tag, so a kept version has the last word."""
        wholes = self._select("whole", path, tag)
        return wholes[0] == self._whole(text) if wholes else tag == tag_of(text)

    def version(self, path: Path, tag: str) -> Digests | None:
        return next((array("Q", packed) for packed in self._select("lines", path, tag)), None)

    def paths_with(self, tag: str) -> list[Path]:
        rows = self._ledger.query("SELECT path FROM snapshots WHERE tag = ?", (tag,))
        return [Path(os.fsdecode(name)) for (name,) in rows]

    def _select(self, column: str, path: Path, tag: str) -> list[bytes]:
        sql = f"SELECT {column} FROM snapshots WHERE path = ? AND tag = ?"
        return [value for (value,) in self._ledger.query(sql, (os.fsencode(path), tag))]

    def _whole(self, text: Text) -> bytes:
        return self._packed(["\n".join([*text.trimmed, ""])])

    def _packed(self, lines: Iterable[str]) -> bytes:
        packed = bytearray()
        for line in lines:
            digest = self._keyed.copy()
            digest.update(utf8(line))
            packed += digest.digest()
        return bytes(packed)
