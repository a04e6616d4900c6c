"""`sidecar prune`: bring the archive within its limits now, as the proxy does once a day."""

import argparse
import os

from sidecar import settings
from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--days", type=int, metavar="N", help="instead of archive_days; 0 drops every original"
    )
    parser.add_argument("--mb", type=int, metavar="N", help="instead of archive_mb")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and drop nothing")


def run(arguments: argparse.Namespace) -> int:
    from sidecar.ledger import prune
    from sidecar.ledger.store import Ledger

    limits = settings.load(os.environ, None).settings
    days = limits.archive_days if arguments.days is None else arguments.days
    megabytes = limits.archive_mb if arguments.mb is None else arguments.mb
    if not (0 <= days <= 10**9 and megabytes >= 0):
        raise SidecarError("--days must be from 0 to a billion, and --mb at least 0")
    ledger = Ledger.default()
    plan = prune.plan(ledger, days, megabytes)
    if not arguments.dry_run:
        prune.carry_out(ledger, plan)
    print(
        f"{'Would drop' if arguments.dry_run else 'Dropped'}: "
        f"{len(plan.originals):,} archived originals and the records of "
        f"{len(plan.conversations):,} conversations ({plan.freed_bytes / 1e6:.1f} MB).\n"
        f"Left: {plan.kept_bytes / 1e6:.1f} MB of {megabytes:,} MB."
    )
    return 0
