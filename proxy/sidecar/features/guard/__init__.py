"""The guard: it stops accidents, and is no sandbox.

feature.py   on the wire: approvals, review.py's reviewer, and folders.py's memory between calls
verdict.py   pure: a call, a line or a path in, and a verdict in the mode in force out
walk.py      follows a line as a shell would, with shell.py's variables and marks.py's unknown text;
             for each program it asks checks.py (what it does), indirect.py (what it runs), output.py
places.py    what it means to do something to a path
"""

from typing import TYPE_CHECKING, Any

from sidecar.features.guard.places import Scene
from sidecar.features.guard.verdict import Verdict, judge_call, judge_command, judge_path

if TYPE_CHECKING:
    from sidecar.features.guard.feature import Guard

__all__ = ["Guard", "Scene", "Verdict", "judge_call", "judge_command", "judge_path"]


def __getattr__(name: str) -> Any:
    """`check` and `sh` want only a verdict, and should not wait for trio and httpx to be imported."""
    if name != "Guard":
        raise AttributeError(name)
    from sidecar.features.guard.feature import Guard

    return Guard
