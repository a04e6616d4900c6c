"""`sidecar status --line`: the status cell, quota and spend, for a status bar or a prompt.

It runs at every redraw and has 50 ms, which importing the settings or the ledger's module would use up. So it
finds its files by itself, only reads the ledger, and keeps the cell for as long as the settings stay.
"""

import os
import sqlite3
import time
import zlib
from contextlib import closing, suppress

from sidecar.bill import dollars

_NOTABLE = 0.7  # a rate limit is shown from this share on; a subscription's windows always are
_SPENT = "SELECT total(cost_usd), max(unpriced) FROM spending WHERE {} GLOB ? || '*'"  # with nested runs
_QUOTA = """SELECT value FROM kept WHERE scope = 'quota'
AND key = (SELECT host FROM requests ORDER BY id DESC LIMIT 1)"""
_WINDOWS = """SELECT json_extract(value, '$.name'), json_extract(value, '$.used') AS used FROM json_each(?)
WHERE coalesce(json_extract(value, '$.resets_at'), 1e99) > ?
AND (json_extract(value, '$.limit') IS NULL OR used >= ?)"""


def show() -> int:
    os.write(1, f"{line()}\n".encode(errors="replace"))
    return 0


def line() -> str:
    """Under `sidecar run`, the run's private folder has its id and its cell."""
    state, run = _folder("XDG_STATE_HOME", ".local/state"), os.environ.get("SIDECAR_RUN")
    parts = []
    with suppress(sqlite3.Error, zlib.error):
        parts = _figures(f"{state}/ledger.db", _read(f"{run}/id") if run else None)
    cell = _read(f"{run}/status") if run else None
    with suppress(FileNotFoundError):  # the working folder has been deleted
        cell = cell or _cell_of_settings(state)
    text = " ".join(filter(None, [cell, " · ".join(parts)]))
    return "".join(each for each in text if each >= " " and not "\x7f" <= each <= "\x9f")


def _figures(ledger: str, run_id: str | None) -> list[str]:
    if not os.path.exists(ledger):
        return [f"{dollars(0)} today"]
    with closing(sqlite3.connect(ledger, timeout=0.02)) as database:
        parts = []
        for (packed,) in database.execute(_QUOTA).fetchall():
            windows = database.execute(_WINDOWS, [zlib.decompress(packed).decode(), time.time(), _NOTABLE])
            parts += [f"{name} {used:.0%}" for name, used in windows]
        for column, value, label in (
            ("run", run_id, "this run"),
            ("day", time.strftime("%Y-%m-%d"), "today"),
        ):
            if value:
                cost, unpriced = database.execute(_SPENT.format(column), [value]).fetchone()
                parts.append(f"{dollars(cost)}{'+' if unpriced else ''} {label}")
        return parts


def _cell_of_settings(state: str) -> str:
    files, folder = [f"{_folder('XDG_CONFIG_HOME', '.config')}/config.toml"], os.getcwd()
    while folder != os.path.dirname(folder):
        files.append(f"{folder}/.sidecar.toml")
        folder = os.path.dirname(folder)
    sources = [(file, os.stat(file).st_mtime_ns) for file in (*files, __file__) if os.path.exists(file)]
    variables = [item for item in os.environ.items() if item[0].startswith(("SIDECAR_", "PATH"))]
    stamp = f"{zlib.crc32(ascii((sources, sorted(variables), time.strftime('%F %H'))).encode()):08x}"
    known = (_read(f"{state}/cells") or "").splitlines()
    if found := [each[len(stamp) :] for each in known if each.startswith(stamp)]:
        return found[0]

    from sidecar import paths, settings, switches
    from sidecar.errors import SidecarError

    try:
        current = settings.load(os.environ, paths.current_project()).settings
    except SidecarError:
        return "[bad settings: see `sidecar status`]"
    cell = switches.status_cell(current, {*switches.resting(os.environ, current), "memory"})
    with suppress(SidecarError, OSError):
        paths.write_private(paths.state_dir() / "cells", "\n".join([stamp + cell, *known[:20]]).encode())
    return cell


def _folder(variable: str, otherwise: str) -> str:
    return f"{os.environ.get(variable, '').strip() or os.path.expanduser(f'~/{otherwise}')}/sidecar"


def _read(file: str) -> str | None:
    with suppress(OSError), open(file, encoding="utf-8", errors="replace") as opened:
        return opened.read()
    return None
