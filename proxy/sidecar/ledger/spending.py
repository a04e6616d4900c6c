"""Dollars by run and by day. The launcher and the status line read it, so it imports little."""

import sqlite3
import time

from sidecar.bill import Bill
from sidecar.ledger.store import Ledger

_SUMS = ("requests", "cost_usd", "saved_usd", "safety_usd")


def add(database: sqlite3.Connection, day: str, run: str, bill: Bill) -> None:
    unpriced = "" if bill.is_known else ", ".join(sorted(bill.unpriced))
    row = (day, run, unpriced, bill.requests, bill.cost, bill.saved, bill.safety)
    added = ", ".join(f"{each} = {each} + excluded.{each}" for each in _SUMS)
    database.execute(f"INSERT INTO spending VALUES (?{', ?' * 6}) ON CONFLICT DO UPDATE SET {added}", row)


def of_run(ledger: Ledger, run: str) -> Bill:
    """With the runs nested in it, whose ids start with its own."""
    return _sum(ledger, "run BETWEEN ? AND ?", run, run and f"{run}~")


def of_today(ledger: Ledger) -> Bill:
    return _sum(ledger, "day = ?", time.strftime("%Y-%m-%d"))


def _sum(ledger: Ledger, condition: str, *values: str) -> Bill:
    sums = ", ".join(f"sum({each})" for each in _SUMS)
    rows = ledger.query(f"SELECT {sums}, unpriced FROM spending WHERE {condition} GROUP BY unpriced", values)
    return Bill.sum(Bill(*row) for row in rows)
