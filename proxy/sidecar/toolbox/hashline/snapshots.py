"""The versions behind tags, kept between processes as keyed digests of their lines, never as text."""

import functools
import hashlib
import os
import time
from array import array
from collections.abc import Sequence
from pathlib import Path

from sidecar.ledger.store import Ledger
from sidecar.toolbox.files.text import Text
from sidecar.toolbox.hashline.tags import tag_of

VERSIONS_PER_PATH = 6
MAX_VERSIONS = 600
_REMEMBERED_CHARS = 2 << 20
type Digests = Sequence[int]


class _Digester:
    """Remembers the latest file's lines, since its next version will mostly have the same."""

    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2s(key=hashlib.sha256(key).digest(), digest_size=8)
        self._latest: dict[str, bytes] = {}

    def of(self, text: str) -> bytes:
        digest = self._keyed.copy()
        digest.update(text.encode("utf-8", "surrogatepass"))
        return digest.digest()

    def of_lines(self, text: Text) -> bytes:
        known, of = self._latest.get, self.of
        digests = [known(line) or of(line) for line in text.trimmed]
        if len(text.trimmed_source) < _REMEMBERED_CHARS:
            self._latest = dict(zip(text.trimmed, digests, strict=True))
        return b"".join(digests)


_digester = functools.lru_cache(maxsize=1)(_Digester)


class Snapshots:
    def __init__(self, ledger: Ledger, key: bytes) -> None:
        self._ledger = ledger
        self._digester = _digester(key)

    def digests(self, text: Text) -> Digests:
        return array("Q", self._digester.of_lines(text))

    def remember(self, path: Path, text: Text) -> str:
        """Keep this version, and return its tag."""
        whole, name = self._digester.of(text.trimmed_source), os.fsencode(path)
        with self._ledger.transaction() as connection:
            touch = "UPDATE snapshots SET used = ? WHERE path = ? AND whole = ? RETURNING tag"
            if known := connection.execute(touch, (time.time(), name, whole)).fetchall():
                return str(known[0][0])
        tag = tag_of(text)
        row = (name, tag, time.time(), whole, self._digester.of_lines(text))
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
        sql = "SELECT whole FROM snapshots WHERE path = ? AND tag = ?"
        wholes = [whole for (whole,) in self._ledger.query(sql, (os.fsencode(path), tag))]
        return wholes[0] == self._digester.of(text.trimmed_source) if wholes else tag == tag_of(text)

    def version(self, path: Path, tag: str) -> Digests | None:
        """Using it keeps it, since a model may make many edits from one read."""
        touch = "UPDATE snapshots SET used = ? WHERE path = ? AND tag = ? RETURNING lines"
        with self._ledger.transaction() as connection:
            found = connection.execute(touch, (time.time(), os.fsencode(path), tag)).fetchall()
        return array("Q", found[0][0]) if found else None

    def paths_with(self, tag: str) -> list[Path]:
        rows = self._ledger.query("SELECT path FROM snapshots WHERE tag = ?", (tag,))
        return [Path(os.fsdecode(name)) for (name,) in rows]
