"""The places that a search covers, walked by ripgrep so that every tool follows .gitignore alike."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wcmatch import glob

from sidecar.toolbox import programs
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.rows import Selector, split_selector
from sidecar.toolbox.workspace import Workspace

MAX_SECONDS = 30
_MAGIC = re.compile(r"[*?\[{]")
_IGNORED = re.compile(r": ignoring (/.*?): Ignore\(")
_GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE


@dataclass(frozen=True, slots=True)
class Scope:
    root: Path
    pattern: glob.WcMatcher[str] | None = None  # ripgrep's own globs would override .gitignore
    lines: Selector | None = None

    def __post_init__(self) -> None:
        if ".git" in self.root.parts:
            raise ToolError(".git is git's own, and is never searched")

    def holds(self, name: str) -> bool:
        """Whether a path below the root is meant."""
        return self.pattern is None or self.pattern.match(name.removeprefix(f"{self.root}/"))


def parse(
    workspace: Workspace, written: str | Iterable[str], *, names_are_globs: bool = False
) -> list[Scope]:
    """Files, folders and globs: a list, or one text with `;` between them."""
    if isinstance(written, str):
        written = [written] if workspace.exists(written) else [part.strip() for part in written.split(";")]
    return [_scope(workspace, part, names_are_globs) for part in list(filter(None, written)) or ["."]]


def _scope(workspace: Workspace, written: str, names_are_globs: bool) -> Scope:
    if workspace.exists(written):
        return Scope(workspace.existing(written))
    name, selector = split_selector(written)
    is_glob = _MAGIC.search(written) or (names_are_globs and "/" not in written.rstrip("/"))
    if workspace.exists(name) or not is_glob:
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


def walk_options(scope: Scope, *, gitignore: bool = True, hidden: bool = True) -> list[str]:
    """They end with the root. In a repository, --no-require-git would bring in the .gitignore above it."""
    options = ["--glob=!.git", *["--hidden"] * hidden, *["--no-ignore"] * (not gitignore)]
    if not any((folder / ".git").exists() for folder in (scope.root, *scope.root.parents)):
        options.append("--no-require-git")
    return [*options, "--", str(scope.root)]


def files(workspace: Workspace, scope: Scope) -> Iterator[str]:
    listed = ripgrep(workspace, ["--files", "--null", *walk_options(scope)])
    return filter(scope.holds, _names(listed.stdout))


def entries(workspace: Workspace, scope: Scope, *, gitignore: bool, hidden: bool) -> Iterator[str]:
    """Files, links and folders, the last ending in `/`. Ripgrep lists only files, but logs all it ignores."""
    options = walk_options(scope, gitignore=gitignore, hidden=hidden)
    listed = ripgrep(workspace, ["--files", "--null", "--debug", *options])
    ignored = set(_IGNORED.findall(os.fsdecode(listed.stderr)))
    return filter(scope.holds, [*_names(listed.stdout), *_folders_and_links(str(scope.root), ignored)])


def _folders_and_links(root: str, ignored: set[str]) -> Iterator[str]:
    pending = [root]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as scan:
            for entry in (entry for entry in scan if entry.path not in ignored):
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    pending.append(entry.path)
                    yield f"{entry.path}/"


def _names(listed: bytes) -> list[str]:
    return os.fsdecode(listed).split("\0")[:-1]


def ripgrep(
    workspace: Workspace,
    arguments: Sequence[str],
    stdin: bytes = b"",
    stdout: IO[bytes] | int = subprocess.PIPE,
) -> subprocess.CompletedProcess[bytes]:
    arguments = ["--no-config", "--no-messages", "--no-ignore-messages", *arguments]
    done = programs.run(workspace, "rg", arguments, seconds=MAX_SECONDS, stdin=stdin, stdout=stdout)
    # A file that cannot be opened gives status 2 as well, but with --no-messages no complaint.
    complaint = re.sub(r"(?m)^(rg: )?DEBUG\|.*", "", done.stderr.decode(errors="replace")).strip()
    if done.returncode not in (0, 1) and complaint and "No files were searched" not in complaint:
        raise ToolError(complaint)
    return done
