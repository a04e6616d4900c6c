"""SQLite files: tables, rows and read-only queries."""

import contextlib
import json
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from sidecar import jsonio
from sidecar.display import counted
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.rows import GAP, clipped
from sidecar.toolbox.files.text import MAX_FILE_BYTES
from sidecar.toolbox.workspace import Workspace

SUFFIXES = (".db", ".db3", ".sqlite", ".sqlite3")
TABLE_ROWS, MAX_TABLE_ROWS, QUERY_ROWS = 20, 500, 100
MAX_VALUE_CHARS = 200
MAX_SECONDS = 30
_INSPECTING = re.compile(r"\w+_(x?info|list|check)", re.IGNORECASE)
# SQL comes both as it is and URL-encoded. `LIKE '%20%'` and `id%20=0` are as it is.
_URL_ENCODED = re.compile(r"""q=[a-z]+\+|[^'"]*?%(?!\d\d[=<>!])[2357][0-9a-f]""", re.IGNORECASE)


def read(workspace: Workspace, path: Path, address: str) -> str:
    """`address` is what follows the file's name: nothing, `:table`, `:table:key` or `?q=SQL`."""
    place, _, query = address.partition("?")
    table, _, key = place.removeprefix(":").partition(":")
    if " " not in query and _URL_ENCODED.match(query):
        query = unquote_plus(query)
    with _connected(path, may_write=False) as database:
        if query.startswith("q="):
            if not re.match(r"\s*(SELECT|WITH|PRAGMA|EXPLAIN)\b", query[2:], re.IGNORECASE):
                raise ToolError("a query must start with SELECT, WITH, PRAGMA or EXPLAIN")
            return _shown(workspace, database.execute(query[2:]), QUERY_ROWS)
        if not table:
            return "\n".join(_summary(database, name) for name in _tables(database)) or "no tables"
        columns = _columns(database, table)
        if key:
            sql = f"SELECT * FROM {_quoted(table)} WHERE {_key_test(columns)}"
            if not database.execute(sql, _key_values(key)).fetchone():
                raise ToolError(f"{table} has no row with the key {key}")
            return _shown(workspace, database.execute(sql, _key_values(key)), 1)
        limit, where = _options(query)
        listed = ", ".join(
            f"{name} {kind}{' PRIMARY KEY' * bool(rank)}".strip() for name, kind, rank in columns
        )
        rows = database.execute(f"SELECT * FROM {_quoted(table)} WHERE {where}")
        return f"{_summary(database, table)}: {listed}\n{_shown(workspace, rows, limit)}"


def write(path: Path, address: str, content: str) -> str:
    """Insert into `:table`; update `:table:key`, or delete it if there is no content. One transaction."""
    table, _, key = address.removeprefix(":").partition(":")
    with _connected(path, may_write=True) as database, database:
        columns = _columns(database, table)
        if not key:
            rows = _rows(content)
            for row in rows:
                values = f"({', '.join(map(_quoted, row))}) VALUES ({', '.join('?' * len(row))})"
                database.execute(f"INSERT INTO {_quoted(table)} {values}", list(row.values()))
            return f"inserted {counted(len(rows), 'row')} into {table}"
        parameters = _key_values(key)
        verb, statement = "deleted", f"DELETE FROM {_quoted(table)}"
        if content.strip():
            row, *others = _rows(content)
            if others:
                raise ToolError("an update takes one JSON object")
            parameters |= {f"v{index}": value for index, value in enumerate(row.values())}
            changes = ", ".join(f"{_quoted(name)} = :v{index}" for index, name in enumerate(row))
            verb, statement = "updated", f"UPDATE {_quoted(table)} SET {changes}"
        found = database.execute(f"{statement} WHERE {_key_test(columns)}", parameters).rowcount
        if found != 1:
            raise ToolError(f"{table} has {counted(found, 'row')} with the key {key}, so nothing was changed")
        return f"{verb} row {key} of {table}"


@contextlib.contextmanager
def _connected(path: Path, *, may_write: bool) -> Iterator[sqlite3.Connection]:
    # Opened read-only, a database in WAL mode would be left with a -wal and a -shm file.
    mode = "rw" if may_write or not Path(f"{path}-wal").exists() else "ro"
    deadline = time.monotonic() + MAX_SECONDS
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as database:
            database.execute(f"PRAGMA query_only = {not may_write}")
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_FILE_BYTES)
            database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            database.set_authorizer(_authorize)
            database.text_factory = lambda data: data.decode(errors="replace")
            yield database
    except (sqlite3.Error, OverflowError) as error:
        cause = f"stopped after {MAX_SECONDS} s" if time.monotonic() > deadline else error
        raise ToolError(f"{path.name}: {cause}") from error


def _authorize(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """Some pragmas set limits for the whole process, and so for the ledger, even on a read-only file."""
    sets = action == sqlite3.SQLITE_PRAGMA and argument is not None and not _INSPECTING.fullmatch(name or "")
    return sqlite3.SQLITE_DENY if sets else sqlite3.SQLITE_OK


def _tables(database: sqlite3.Connection) -> list[str]:
    sql = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    return sorted(name for (name,) in database.execute(sql))


def _summary(database: sqlite3.Connection, table: str) -> str:
    try:
        (count,) = database.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()
    except sqlite3.OperationalError as error:  # a broken view, or a table that needs an extension
        return f"{table} ({error})"
    return f"{table} ({counted(count, 'row')})"


def _columns(database: sqlite3.Connection, table: str) -> list[tuple[str, str, int]]:
    columns = database.execute("SELECT name, type, pk FROM pragma_table_info(?)", (table,)).fetchall()
    if not columns:
        raise ToolError(f"no table {table!r}; there are: {', '.join(_tables(database)) or 'none'}")
    return columns


def _key_test(columns: Sequence[tuple[str, str, int]]) -> str:
    keys = [_quoted(name) for name, _, rank in columns if rank] or ["rowid"]
    if len(keys) > 1:
        raise ToolError(f"the primary key has several columns ({', '.join(keys)}); read it with ?where=")
    return f"{keys[0]} IN (:key, :number)"


def _key_values(key: str) -> dict[str, Any]:
    """A column with no type does not convert what it is compared with."""
    return {"key": key, "number": int(key) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) else None}


def _options(query: str) -> tuple[int, str]:
    options = dict(part.partition("=")[::2] for part in re.split(r"&(?=\w+=)", query) if part)
    limit, where = options.pop("limit", str(TABLE_ROWS)), options.pop("where", "1")
    if options or not re.fullmatch(r"[1-9]\d{0,8}", limit):
        raise ToolError("a table takes ?limit=N and ?where=CONDITION, joined by &")
    if re.search(r";|--|/\*", where):
        raise ToolError("?where= takes one condition, with no `;` or comment")
    return min(int(limit), MAX_TABLE_ROWS), where


def _shown(workspace: Workspace, cursor: sqlite3.Cursor, limit: int) -> str:
    def short(value: Any) -> Any:
        if isinstance(value, bytes):
            return f"<{len(value)} bytes>"
        return clipped(workspace, value, MAX_VALUE_CHARS) if isinstance(value, str) else value

    names: list[str] = []
    for name, *_ in cursor.description or ():
        names.append(f"{name}:{len(names) + 1}" if name in names else name)  # a join can repeat a name
    rows = cursor.fetchmany(limit + 1)
    lines = [json.dumps(dict(zip(names, map(short, row), strict=True)), ensure_ascii=False) for row in rows]
    if len(rows) > limit:
        lines[-1] = f"{GAP} more rows follow the first {limit}"
    return "\n".join(lines) or "no rows"


def _rows(content: str) -> list[dict[str, Any]]:
    try:
        parsed = jsonio.loads(content)
    except ValueError as error:
        raise ToolError(f"a row is written as JSON: {error}") from error
    rows = parsed if isinstance(parsed, list) else [parsed]
    if not rows or not all(isinstance(row, dict) and row for row in rows):
        raise ToolError('the content must be a JSON object such as {"column": 1}, or an array of them')
    return [{name: _storable(value) for name, value in row.items()} for row in rows]


def _storable(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
