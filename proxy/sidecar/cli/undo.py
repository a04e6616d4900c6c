"""sidecar undo: list what the agent changed in the project, or take it back."""

import argparse
import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar import paths, settings
from sidecar.display import counted, printable
from sidecar.errors import SidecarError

if TYPE_CHECKING:
    from sidecar.workspace.checkpoints import Checkpoints, Step
    from sidecar.workspace.revert import Plan

_MAX_DIFF_CHARS = 100_000
_MAX_LISTED = 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only these files or folders")
    parser.add_argument("--to", metavar="ID", help="go back to before that step, not just the latest")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("-n", "--dry-run", action="store_true", help="show the diff, and change nothing")
    parser.add_argument("--force", action="store_true", help="also where the file has changed since")
    parser.add_argument("-l", "--list", action="store_true", help="list the steps, newest first")
    parser.add_argument("--json", action="store_true", help="with --list: one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    if arguments.json and not arguments.list:
        raise SidecarError("--json goes with --list")
    if arguments.to is not None and (
        arguments.list or not (arguments.to.isdecimal() and len(arguments.to) < 18)
    ):
        raise SidecarError("--to takes the number of a step, which `sidecar undo --list` alone shows")
    if not (arguments.list or arguments.dry_run):
        from sidecar.launch.terminal import caller

        caller.refuse_agent("undo")
    if (points := _nearest()) is None:
        if not arguments.json:
            print("There are no checkpoints of this folder.")
        return int(not arguments.list)
    try:
        if not arguments.list:
            points.prepare()
        only = [_inside(points, typed) for typed in arguments.paths]
        return _list(points, only, arguments.json) if arguments.list else _revert(points, only, arguments)
    finally:
        points.close()


def _nearest() -> "Checkpoints | None":
    """Not just the repository around this folder: the agent may have deleted that one's .git, or made it."""
    from sidecar.workspace import checkpoints, store

    here, project = Path.cwd(), paths.current_project()
    for folder in dict.fromkeys([project or here, here, *here.parents]):
        if (store.folder_of(folder) / store.DATABASE).exists():
            return checkpoints.Checkpoints(folder, settings.load(os.environ, None).settings)
    return None


def _inside(points: "Checkpoints", typed: str) -> str:
    """As the shell would read it; or, where only that has a history, as `--list` shows it."""
    readings = [points.relative(Path.cwd() / typed), points.relative(typed)]
    if readings[0] is None:
        raise SidecarError(f"{printable(typed)} is outside the project, {printable(str(points.root))}")
    return next((path for path in readings if path is not None and points.has_changed(path)), readings[0])


def _list(points: "Checkpoints", only: list[str], as_json: bool) -> int:
    from sidecar.workspace import diffs

    prefixes = tuple(f"{path}/" if path else "" for path in only or [""])
    steps = [step for step in points.steps() if any(f"{path}/".startswith(prefixes) for path in step.changed)]
    for step in steps:
        if as_json:
            print(json.dumps({"id": str(step.id), "at": step.at, "call": step.call, "changed": step.changed}))
        else:
            print(f"{_headline(step)}\n{'':6}{printable(diffs.named(step.changed, 5))}")
    if not (steps or as_json):
        print("The agent has changed nothing here.")
    return 0


def _headline(step: "Step") -> str:
    call = "; ".join(line.strip() for line in step.call.splitlines() if line.strip())
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(step.at))
    return f"{step.id:>4}  {at}  {printable(call if len(call) <= 80 else call[:79] + '…')}"


def _revert(points: "Checkpoints", only: list[str], arguments: argparse.Namespace) -> int:
    from sidecar.workspace import revert

    plan = revert.plan(points, arguments.to and int(arguments.to), only, force=arguments.force)
    if not plan.changes:
        print(f"Nothing to undo{' there' if only else ''}. `sidecar undo --list` shows the steps.")
        return _say_what_is_left(plan) or 1
    _show(points, plan, with_diff=arguments.dry_run or not arguments.yes)
    if arguments.dry_run or not arguments.yes:
        _say_what_is_left(plan)
        if arguments.dry_run:
            return 0
        if not _is_confirmed():
            print("Nothing was changed.")
            return 1
    back_to = ["--to", str(min(plan.steps))] if plan.steps else []
    step = revert.apply(points, plan, shlex.join(["sidecar", "undo", *back_to, *only]))
    if plan.changes:
        print(f"Undone. To take this back: sidecar undo --to {step}")
    points.tidy()
    return _say_what_is_left(plan)


def _show(points: "Checkpoints", plan: "Plan", *, with_diff: bool) -> None:
    from sidecar.workspace import diffs

    reverted = {row.step for rows in plan.rows.values() for row in rows}
    steps = [step for step in points.steps() if step.id in reverted]
    changes = sorted(plan.changes.values())
    gone = {change.path for change in changes if not change.new.mode}
    lines = [
        f"{'':6}{'remove' if path in gone else 'restore':9}{printable(path)}"
        for path in diffs.listed(changes)
    ]
    for noun, texts in (("step", list(map(_headline, steps))), ("path", lines)):
        more = [f"{'':6}and {counted(len(texts) - _MAX_LISTED, f'more {noun}')}"] * (len(texts) > _MAX_LISTED)
        print("".join(f"{line}\n" for line in texts[:_MAX_LISTED] + more), end="")
    if with_diff:
        print(f"\n{printable(points.diff(changes, _MAX_DIFF_CHARS), keep='\n\t')}")


def _is_confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise SidecarError("nothing was changed: there is no terminal to ask at, so add --yes")
    try:
        return input("Undo this? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _say_what_is_left(plan: "Plan") -> int:
    from sidecar.workspace.revert import CHANGED_SINCE

    for path, reason in sorted(plan.left.items())[:_MAX_LISTED]:
        print(printable(f"Left alone: {path}: {reason}"))
    if len(plan.left) > _MAX_LISTED:
        print(f"Left alone: {counted(len(plan.left) - _MAX_LISTED, 'more path')}")
    if any(reason.startswith(CHANGED_SINCE) for reason in plan.left.values()):
        print("That may be your own work. With --force it is reverted too, and that can be undone as well.")
    return int(bool(plan.left))
