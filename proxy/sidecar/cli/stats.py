"""sidecar stats: what was spent, by the providers' counts, and an estimate of what was saved."""

import argparse
import datetime
import json
from pathlib import Path

from sidecar.bill import SAFETY
from sidecar.display import counted, printable
from sidecar.errors import SidecarError
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.reports.statement import GROUPINGS, Line, Statement, Sum, statement_of
from sidecar.reports.words import count, dollars, percent, table

ROWS_SHOWN = 10
MAX_DAYS = 36_500


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="every figure, for programs")
    parser.add_argument("--days", type=int, metavar="N", help="only the last N days; 1 is today")
    parser.add_argument("--by", choices=GROUPINGS, help="that table alone, with all its rows")


def run(arguments: argparse.Namespace) -> int:
    statement = statement_of(usage.totals(Ledger.default(), _first_day(arguments.days)))
    if arguments.json:
        print(json.dumps(statement.as_json(), indent=2))
    elif not statement.total.bill.requests:
        print("No requests yet. Start an agent with `sidecar run -- AGENT`, or try `sidecar replay`.")
    elif arguments.by:
        print(_grouped(arguments.by, statement.by[arguments.by], None))
    else:
        groupings = [name for name in GROUPINGS if name != "variant" or set(statement.by[name]) != {"off"}]
        savings = {name: line for name, line in statement.features.items() if name not in SAFETY}
        safety = {
            name: Line(line.requests, -line.tokens, line.usd and -line.usd)
            for name, line in statement.features.items()
            if name in SAFETY
        }
        sections = [
            _headline(statement),
            _lines(("Saved by feature", "Tokens", "Saved"), savings, with_requests=False),
            _lines(("Safety", "Tokens", "Cost"), safety, with_requests=False),
            *(_grouped(name, statement.by[name], ROWS_SHOWN) for name in groupings),
            _lines(
                ("Cache misses", "Requests", "Tokens", "Extra cost"), statement.misses, with_requests=True
            ),
            _remarks(statement),
        ]
        print("\n\n".join(filter(None, sections)))
    return 0


def _first_day(days: int | None) -> str:
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise SidecarError(f"--days must be from 1 to {MAX_DAYS:,}")
    return (datetime.date.today() - datetime.timedelta(days - 1)).isoformat() if days else ""


def _headline(statement: Statement) -> str:
    total, bill = statement.total, statement.total.bill
    share = f", {percent(bill.saved_share)} of the bill without the sidecar" * (bill.saved_share is not None)
    return (
        f"Spent   {bill.shown(bill.cost)} on {counted(bill.requests, 'request')} "
        f"since {min(statement.by['day'])}\n"
        f"Saved   {bill.shown(bill.saved)}{share} ({count(total.saved_tokens)} tokens)\n"
        + f"Safety  {dollars(bill.safety)} of the spend\n" * bool(bill.safety)
        + f"Cache   {percent(total.cache_hit_rate)} of {count(total.prompt_tokens)} prompt tokens were cached"
    )


def _grouped(grouping: str, sums: dict[str, Sum], most: int | None) -> str:
    names = sorted(sums, key=None if grouping == "day" else lambda name: sums[name].bill.cost, reverse=True)
    rows = [(f"By {grouping}", "Requests", "Prompt", "Cached", "Output", "Spent", "Saved", "")]
    for name in names[:most]:
        each, bill = sums[name], sums[name].bill
        rows.append(
            (
                name.replace(f"{Path.home()}/", "~/", 1) or "(none)",
                f"{bill.requests:,}",
                count(each.prompt_tokens),
                percent(each.cache_hit_rate),
                count(each.output_tokens),
                bill.shown(bill.cost),
                bill.shown(bill.saved),
                percent(bill.saved_share),
            )
        )
    more = len(names) - len(names[:most])
    return table(rows) + (f"\n  and {more} more: sidecar stats --by {grouping}" if more else "")


def _lines(header: tuple[str, ...], lines: dict[str, Line], *, with_requests: bool) -> str:
    ranked = sorted(lines.items(), key=lambda item: (item[1].usd or 0, item[1].tokens), reverse=True)
    rows = [
        (name, *[f"{line.requests:,}"] * with_requests, count(line.tokens), dollars(line.usd))
        for name, line in ranked
    ]
    return table([header, *rows]) if rows else ""


def _remarks(statement: Statement) -> str:
    remarks = []
    if unpriced := sorted(statement.total.bill.unpriced):
        remarks.append(f"Left out of the dollars, as no price is known: {printable(', '.join(unpriced))}")
    remarks.append("Dollars are at list prices, also on a subscription. Savings are estimates.")
    return "\n".join(remarks)
