"""The places that a search covers, walked by ripgrep so that every tool follows .gitignore alike."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from sidecar.toolbox import programs
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.rows import Selector, split_selector
from sidecar.toolbox.workspace import Workspace

MAX_SECONDS = 30
_MAGIC = re.compile(r"[*?\[{]")
_GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE


@dataclass(frozen=True, slots=True)
class Scope:
    root: Path
    pattern: glob.WcMatcher[str] | None = None  # ripgrep's own globs would override .gitignore
    lines: Selector | None = None

    def holds(self, name: str) -> bool:
        """Whether a path below the root is meant."""
        return self.pattern is None or self.pattern.match(name.removeprefix(f"{self.root}/"))


def parse(workspace: Workspace, written: str | Iterable[str]) -> list[Scope]:
    """Files, folders and globs: a list, or one text with `;` between them."""
    if isinstance(written, str):
        written = [written] if workspace.exists(written) else [part.strip() for part in written.split(";")]
    return [_scope(workspace, part) for part in list(filter(None, written)) or ["."]]


def _scope(workspace: Workspace, written: str) -> Scope:
    if workspace.exists(written):
        return Scope(workspace.existing(written))
    name, selector = split_selector(written)
    if workspace.exists(name) or not _MAGIC.search(written):
        return Scope(workspace.existing(name), lines=selector)
    # A folder's own name may look like a glob, as `[id]` does in many web projects.
    parts = written.rstrip("/").split("/")
    plain = 0
    while plain < len(parts) - 1 and (
        not _MAGIC.search(parts[plain]) or workspace.exists("/".join(parts[: plain + 1]))
    ):
        plain += 1
    flags = _GLOB_FLAGS & ~glob.MATCHBASE if plain else _GLOB_FLAGS
    pattern = "/".join(parts[plain:]) + "/" * written.endswith("/")
    try:
        matcher = glob.compile(pattern, flags=flags)
    except Exception as error:  # wcmatch's errors have no common base
        raise ToolError(f"{written}: {error}") from error
    return Scope(workspace.existing("/".join([*parts[:plain], "."])), matcher)


def walk_options(*, gitignore: bool = True, hidden: bool = True) -> list[str]:
    return ["--glob=!.git", "--no-require-git" if gitignore else "--no-ignore", *["--hidden"] * hidden]


def files(workspace: Workspace, scope: Scope, options: Sequence[str]) -> list[str]:
    """Every file below the root, whether or not the scope's pattern holds it."""
    listed = ripgrep(workspace, ["--files", "--null", *options, "--", str(scope.root)])
    return os.fsdecode(listed).split("\0")[:-1]


def ripgrep(workspace: Workspace, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
    # A file that cannot be opened gives status 2 as well, but with --no-messages nothing on stderr.
    arguments = ["--no-config", "--no-messages", "--no-ignore-messages", *arguments]
    done = programs.run(workspace, "rg", arguments, seconds=MAX_SECONDS, stdin=stdin)
    if done.returncode not in (0, 1) and done.stderr and b"No files were searched" not in done.stderr:
        raise ToolError(done.stderr.decode(errors="replace").strip())
    return done.stdout
