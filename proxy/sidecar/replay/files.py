"""Finding the agents' logs, and reading them whatever state they are in."""

import codecs
import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sidecar import jsonio
from sidecar.errors import SidecarError
from sidecar.jsonio import Json
from sidecar.replay import readers
from sidecar.replay.log import Log

MAX_LINE_BYTES = 64 << 20
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def usual_places(env: Mapping[str, str]) -> list[Path]:
    home = Path(env.get("HOME") or Path.home())

    def folder(variable: str, default: str) -> Path:
        return Path(env.get(variable) or home / default)

    return [
        folder("CLAUDE_CONFIG_DIR", ".claude") / "projects",
        folder("CODEX_HOME", ".codex") / "sessions",
        folder("CODEX_HOME", ".codex") / "archived_sessions",
        folder("GEMINI_CLI_HOME", "") / ".gemini/tmp",
        folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions",
        home / ".omp/agent/sessions",
        folder("XDG_DATA_HOME", ".local/share") / "opencode/opencode.db",
    ]


def find(places: Iterable[Path]) -> list[Path]:
    """Each log once, however many ways lead to it."""
    found: dict[Path, None] = {}
    for place in places:
        within = (
            folder / name
            for folder, _, names in place.walk()
            for name in names
            if name.endswith(".jsonl")
            or name == "opencode.db"
            or (folder.name == "chats" and name.endswith(".json"))
        )
        found |= {
            path.resolve(): None for path in sorted(within if place.is_dir() else [place]) if path.is_file()
        }
    return list(found)


def read(path: Path) -> Iterator[Log]:
    """Raises SidecarError for a file that cannot be read at all."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
            if start == b"SQLite format 3\0":
                yield from _database(path)
                return
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise SidecarError(f"{path}: not UTF-8 text")
            file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
            if path.suffix == ".json" and path.parent.name == "chats":
                log = _older_gemini(file.read())
            else:
                log = _lines(iter(partial(file.readline, MAX_LINE_BYTES), b""))
    except (OSError, sqlite3.Error) as error:
        raise SidecarError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if log.agent == "pi" and ".omp" in path.parts:
        log.agent = "omp"
    yield log


def _parsed(data: bytes | str, log: Log) -> Json | None:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(record := jsonio.loads(data), dict):
            return record
    log.broken_lines += 1
    return None


def _take(reader: readers.Reader, record: Any, log: Log) -> None:
    try:
        log.other_lines += not reader(record)
    except _MALFORMED:
        log.broken_lines += 1


def _lines(lines: Iterable[bytes]) -> Log:
    log, reader = Log(), None
    latest: dict[str, Json] = {}
    for line in lines:
        if not line.strip() or (record := _parsed(line, log)) is None:
            continue
        reader = reader or readers.reader_for(record, log)
        if reader is None:
            log.other_lines += 1
        elif log.agent == "gemini" and "id" in record:  # it writes a record again whenever that changes
            latest[str(record["id"])] = record
        else:
            _take(reader, record, log)
    for record in latest.values():
        assert reader
        _take(reader, record, log)
    return log


def _older_gemini(data: bytes) -> Log:
    log = Log()
    document = _parsed(data, log) or {}
    if (reader := readers.reader_for(document, log)) and isinstance(document.get("messages"), list):
        for record in document["messages"]:
            _take(reader, record, log)
    return log


def _database(path: Path) -> Iterator[Log]:
    """OpenCode's: a log for each session."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        for (session,) in database.execute("SELECT DISTINCT session_id FROM message").fetchall():
            log = Log("opencode")
            messages = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
            for message_id, data in database.execute(messages, (session,)).fetchall():
                rows = database.execute(
                    "SELECT data FROM part WHERE message_id = ? ORDER BY id", (message_id,)
                )
                parts = [part for (text,) in rows if (part := _parsed(text, log))]
                if message := _parsed(data, log):
                    _take(partial(readers.opencode, log), message | {"id": message_id, "parts": parts}, log)
            yield log
