"""`sidecar replay`: what your agents' logs cost, and what they would have cost with the sidecar."""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sidecar.display import printable
from sidecar.errors import SidecarError
from sidecar.reports.words import count, dollars, percent, table

if TYPE_CHECKING:
    from sidecar.replay.totals import Sum, Totals


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="logs or folders; by default, where the agents keep them",
    )
    parser.add_argument("--json", action="store_true", help="every figure, for programs")


def run(arguments: argparse.Namespace) -> int:
    from sidecar.replay import files

    if missing := [path for path in arguments.paths if not os.path.exists(path)]:  # noqa: PTH110 (it never raises)
        raise SidecarError(f"{printable(str(missing[0]))}: no such file or folder")
    totals = _replayed(files.find(arguments.paths or files.usual_places(os.environ)))
    for problem in totals.problems:
        print(f"sidecar: skipped {printable(problem)}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(_as_json(totals), indent=2))
    elif totals.total.requests:
        print(_report(totals))
    else:
        where = "there" if arguments.paths else "in their usual places; give a PATH"
        print(f"Found no conversation of omp, pi, Claude Code, Codex, Gemini CLI or OpenCode {where}.")
        print(_skipped(totals), end="")
    return 1 if arguments.paths and not totals.total.requests else 0


def _replayed(paths: list[Path]) -> "Totals":
    import trio
    from rich.console import Console
    from rich.progress import Progress

    from sidecar.replay.totals import totals_of

    sizes = {path: path.stat().st_size for path in paths}
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(f"Replaying {len(paths):,} logs", total=sum(sizes.values()))
        return trio.run(totals_of, paths, lambda path: progress.advance(task, sizes[path]))


def _report(totals: "Totals") -> str:
    sums = sorted(totals.by_agent.items(), key=lambda item: -item[1].prompt_tokens)
    rows = [("Agent", "Conversations", "Requests", "Prompt", "Cost", "With sidecar", "Saved", "")]
    rows += [
        (
            name,
            f"{each.conversations:,}",
            f"{each.requests:,}",
            count(each.prompt_tokens),
            dollars(each.cost_usd),
            dollars(each.with_sidecar_usd),
            dollars(each.saved_usd),
            percent(each.saved_share),
        )
        for name, each in sums + [("all", totals.total)] * (len(sums) > 1)
    ]
    unpriced = printable(", ".join(sorted(totals.unpriced_models)))
    return (
        f"{table(rows)}\n\n{_skipped(totals)}"
        + (f"Left out of the dollars, as no price is known: {unpriced}\n" if unpriced else "")
        + "Cost is the logs' own token counts at list prices. The saving is a replay against a simulated\n"
        "cache, not an invoice: it cannot show what a live model would have recalled."
    )


def _skipped(totals: "Totals") -> str:
    if not totals.broken_lines + totals.other_lines:
        return ""
    return (
        f"Skipped lines: {totals.broken_lines:,} half-written or malformed, "
        f"{totals.other_lines:,} unknown or with no message.\n"
    )


def _as_json(totals: "Totals") -> dict[str, Any]:
    def figures(each: "Sum") -> dict[str, Any]:
        return dataclasses.asdict(each) | {
            "with_sidecar_usd": each.with_sidecar_usd,
            "saved_share": each.saved_share,
        }

    return {
        "total": figures(totals.total),
        "by_agent": {name: figures(each) for name, each in totals.by_agent.items()},
        "skipped_lines": {"broken": totals.broken_lines, "other": totals.other_lines},
        "unpriced_models": sorted(totals.unpriced_models),
        "unreadable_files": totals.problems,
    }
