"""Working out, with nothing written yet, what a section does to its file."""

from dataclasses import dataclass, replace
from pathlib import Path

from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files import commit, text
from sidecar.toolbox.hashline.apply import Located, apply
from sidecar.toolbox.hashline.drift import Drift
from sidecar.toolbox.hashline.locate import Locator, Stale
from sidecar.toolbox.hashline.patch import Section
from sidecar.toolbox.hashline.registers import Registers
from sidecar.toolbox.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Plan:
    changes: list[commit.Change]  # of the section's file, then of where it moves to
    result: text.Text | None  # None if the file is removed
    added: list[range]
    notes: list[str]
    warnings: list[str]


def plan(workspace: Workspace, section: Section, registers: Registers) -> Plan:
    path = _path(workspace, section)
    name = workspace.shown(path)
    old = commit.existing(path)
    content = text.decode(old.before or b"", name)
    drift = _drift(workspace, path, section.tag, content)
    locator = Locator(path, content, drift)
    try:
        if section.removes and drift:
            raise Stale("REM")
        steps = [Located(op, locator.span(op)) for op in section.operations]
    except Stale as stale:
        raise ToolError(
            f"stale tag: {name} has changed since #{section.tag}, and so have the lines of `{stale}`, "
            f"or they are ambiguous. It is now {workspace.header(path, content)}; read it again"
        ) from None
    if section.removes:
        return Plan([replace(old, after=None)], None, [], [], [])
    result, added = apply(name, content, steps, registers)
    changes = [replace(old, after=result.encode())]
    if section.destination:
        moved = commit.Change(_vacant(workspace, section.destination), None, changes[0].after, old.like)
        changes = [replace(old, after=None), moved]
    warnings = locator.warnings
    if drift:
        warnings.append(
            f"{name} had changed since #{section.tag}; the stale edit was moved to where its lines are now"
        )
    if not workspace.exists(section.path):
        warnings.append(
            f"{section.path} does not exist; #{section.tag} belongs to {name}, so the edit went there"
        )
    return Plan(changes, result, added, locator.notes, warnings)


def _path(workspace: Workspace, section: Section) -> Path:
    path = workspace.writable(section.path)
    if (section.removes or section.destination) and (workspace.folder / section.path).is_symlink():
        raise ToolError(f"{section.path} is a symbolic link; remove or move it with the shell")
    if path.exists():
        return path
    tagged = workspace.snapshots.paths_with(section.tag or "")
    owners = [owner for owner in tagged if workspace.holds(owner) and owner.is_file()]
    if len(owners) == 1 and not section.removes and path not in tagged:
        return workspace.writable(str(owners[0]))
    raise ToolError(f"{section.path} does not exist; a new file is made with `write`")


def _drift(workspace: Workspace, path: Path, tag: str | None, content: text.Text) -> Drift | None:
    if tag and workspace.snapshots.is_current(path, tag, content):
        return None
    old = workspace.snapshots.version(path, tag) if tag else None
    if old is None:
        problem = f"#{tag} is stale or unknown" if tag else "the section has no tag"
        raise ToolError(f"{problem}; the file is now {workspace.header(path, content)}: read it again")
    return Drift(old, workspace.snapshots.digests(content))


def _vacant(workspace: Workspace, written: str) -> Path:
    path = workspace.writable(written)
    if workspace.exists(written) or path.exists() or written.endswith("/"):
        raise ToolError(f"MV {written}: the destination must be a file name that does not exist yet")
    return path
