"""The guard: it stops accidents, and is no sandbox.

feature.py    on the wire: approvals, review.py's reviewer, and folders.py's memory between calls
verdict.py    pure: a call, a line or a path and scene.py's Scene in, a verdict in the mode in force out
walk.py       follows a line as a shell would, with shell.py, expansion.py, disk.py and marks.py's unknown
              text; for each program it asks indirect.py (what it runs) and output.py (what it prints)
inspector.py  collects the rules broken: by a program (checks.py, entries.py, sending.py), and by what
              is done to a path (places.py)
"""

from typing import TYPE_CHECKING, Any

from sidecar.features.guard.scene import Scene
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
