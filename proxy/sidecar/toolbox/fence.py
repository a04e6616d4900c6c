"""Which files the tools may touch. They run past the agent's own prompts, so nobody else will ask."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from sidecar import paths, scratch, verdicts
from sidecar.settings import Settings
from sidecar.toolbox.base import ToolError

SIBLINGS_SHOWN = 15
Access = Literal["read", "write"]


@dataclass(frozen=True)
class Fence:
    """Every path here, and every path that it returns, is free of symbolic links."""

    env: dict[str, str]
    settings: Settings
    project: Path | None
    folder: Path  # what relative paths start from
    scratch: Path  # which may not exist yet
    may_write: bool
    # Paths as the call names them. The guard has let the call through, so any question about them got a yes.
    judged: dict[Access, tuple[str, ...]] = field(default_factory=dict)

    def exists(self, written: str) -> bool:
        return os.path.lexists(self.folder / written)

    def readable(self, written: str) -> Path:
        return self._checked(written, "read")

    def may_read(self, name: str) -> bool:
        """For a path that a walk has found, which is known to be inside."""
        return not self._hides_files or verdicts.judge_path(name, "read", self._situation).decision == "allow"

    def existing(self, written: str) -> Path:
        path = self.readable(written)
        if path.exists():
            return path
        parent = next(parent for parent in path.parents if parent.is_dir())
        near = sorted(child.name for child in parent.iterdir()) if self.holds(parent) else []
        shown = ", ".join(near[:SIBLINGS_SHOWN]) + ", …" * (len(near) > SIBLINGS_SHOWN)
        raise ToolError(
            f"{written} does not exist" + (f"; {self.shown(parent)}/ has: {shown}" if near else "")
        )

    def writable(self, written: str) -> Path:
        self.check_may_write()
        path = self._checked(written, "write")
        if ".git" in map(str.lower, path.parts):
            raise ToolError(f"{written} is git's own; change it with git")
        if path.is_relative_to(self.scratch):
            scratch.make(self.scratch)
        return path

    def check_may_write(self) -> None:
        if self.settings.mode == "read-only":
            raise ToolError("the mode is read-only, so nothing is written")
        if not self.may_write:
            raise ToolError("this agent asks before it writes, so write with its own tools")

    def check_command(self, argv: Sequence[str]) -> None:
        _require(verdicts.judge_command(shlex.join(argv), self._situation))

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)

    def _checked(self, written: str, access: Access) -> Path:
        if written.startswith("~/") and "HOME" in self.env:
            written = self.env["HOME"] + written[1:]
        path = Path(os.path.realpath(self.folder / written))
        if any(map(os.path.islink, (path, *path.parents))):  # at a loop of links, it gives up
            raise ToolError(f"{written} has symbolic links that cannot be followed")
        if not self.holds(path):
            where = f"the project {self.project}" if self.project else "any project (home and / are none)"
            raise ToolError(f"{written} is outside {where} and the scratch folder")
        verdict = verdicts.judge_path(self.folder / written, access, self._situation)
        if verdict.decision != "ask" or written not in self.judged.get(access, ()):
            _require(verdict)
        return path

    def holds(self, path: Path) -> bool:
        if self.project and path.is_relative_to(self.project):
            return True
        # Any scratch folder will do: an MCP server is not told which one its agent was given.
        return re.match(rf"{re.escape(str(self.scratch.parent))}/[0-9a-f]+(/|\Z)", str(path)) is not None

    @cached_property
    def _situation(self) -> verdicts.Situation:
        return verdicts.Situation.of(self.env, self.settings, self.project, self.folder)

    @cached_property
    def _hides_files(self) -> bool:
        """Otherwise a search need not ask the guard about each of thousands of files."""
        is_strict = self.settings.mode not in ("guard", "off")
        return is_strict or bool(self.settings.protected) or self.holds(paths.state_path().resolve())


def _require(verdict: verdicts.Verdict) -> None:
    """In a mode that asks about every change, the call as a whole has been approved before it gets here."""
    if verdict.decision != "allow" and verdict.rule != "unapproved":
        raise ToolError(verdict.message)


def scratch_folder(env: dict[str, str], conversation: str) -> Path:
    top = scratch.root(env)
    return top.parent.resolve() / top.name / conversation[: scratch.NAME_CHARS]
