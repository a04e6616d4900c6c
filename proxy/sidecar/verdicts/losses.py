"""What a deletion, an overwrite or a git discard would really destroy, by a look at the disk and at git.

Work is safe if git has it, the line sets it aside, a tool can rebuild it, or the conversation made it.
"""

# ruff: noqa: PTH112, PTH113, PTH114, PTH120  (pathlib raises on a path that is too long, or not ours to see)

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from pathlib import Path

from sidecar.display import counted
from sidecar.verdicts import marks
from sidecar.verdicts.archives import Archive
from sidecar.verdicts.rules import Finding
from sidecar.verdicts.situation import GLOB, Situation, is_within, real_path
from sidecar.verdicts.threats import TRACKED, State, Threat, fixed_part
from sidecar.workspace import rebuildable
from sidecar.workspace.git import GitError, Repository

_MAX_FOLDERS = 20_000  # outside git and what a tool makes; past these, the call is stopped unseen
_MAX_LOSSES = 200  # after these, it is enough to say that there are more
_MAX_TEXT = 1 << 20
_PROGRAMS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # how those of Linux and of a Mac begin
_NAMED, _SHOWN_LINES = 5, 6
_DESCRIPTIONS = {
    "untracked": "untracked",
    "ignored": "ignored by git",
    "unpushed": "commits that no remote has",
}


@dataclass(frozen=True, slots=True)
class _Loss:
    path: str
    state: State
    repository: Repository | None


def findings(threats: list[Threat], situation: Situation) -> Iterator[Finding]:
    """This blocks."""
    look = _Look(situation, threats)
    losses: dict[str, tuple[Threat, _Loss]] = {}
    for threat in dict.fromkeys(threats):
        try:
            if threat.kind == "stash":
                yield from look.at_stash(threat)
                continue
            for loss in itertools.islice(look.at(threat), max(_MAX_LOSSES - len(losses), 0)):
                losses.setdefault(loss.path, (threat, loss))
        except GitError:
            if not look.is_safe_unseen(threat):
                rule = "stash" if threat.kind == "stash" else "uncommitted"
                yield Finding(
                    rule, f"{threat.command or threat.path} (git could not be asked)", threat.script
                )
    for rule in ("uncommitted", "unread", "no-checkpoint"):
        if listed := [pair for pair in losses.values() if look.rule_for(*pair) == rule]:
            yield look.described(rule, [loss for _, loss in listed], listed[0][0].script)


def _matcher(pattern: str, *, is_pathspec: bool) -> re.Pattern[str]:
    """For the paths that a glob covers, from its fixed part on. In git's own, `*` crosses folders."""
    parts = []
    for part in filter(None, pattern.split("/")):
        if part == marks.SOME_NAME or part == "**":
            parts.append("(?:/[^/]+)*")
        else:
            wild = re.sub(r"[!@+?*]?\(.*\)", "*", part)
            name = translate(wild).removeprefix("(?s:").removesuffix(")\\Z").removesuffix(")\\z")
            parts.append(f"/{name}" if is_pathspec else f"/(?=(?:{name})(?:/|$))[^/]+".replace(".*", "[^/]*"))
    return re.compile("".join(parts) + "(?:/|$)", re.DOTALL)


class _Look:
    def __init__(self, situation: Situation, threats: list[Threat]) -> None:
        self._deleted = [threat.path for threat in threats if threat.kind in ("delete", "clean")]
        self._situation = situation
        self._places = situation.places
        self._seen = 0
        self._status = functools.cache(self._ask_status)
        self._is_rebuildable = functools.cache(self._ask_rebuildable)
        self._tracks = functools.cache(lambda repository, folder: bool(repository.tracked(folder)))

    def at(self, threat: Threat) -> Iterator[_Loss]:
        """Raises GitError if a git command is aimed where git cannot be asked."""
        if threat.command and self._places.is_throwaway(threat.path):
            return
        if threat.command:
            self._repository(threat)
        if (base := fixed_part(threat.path)) is None:
            return
        covers = _matcher(threat.path[len(base) :], is_pathspec=bool(threat.command)).match
        if os.path.islink(base) and base != threat.path:
            base = real_path(base, follow=True)
        unsaved: Iterable[_Loss] = self._unsaved(base, threat)
        if threat.archive:
            unsaved = self._replaced_by(threat.archive, base, threat)
        for loss in unsaved:
            is_taken = covers(loss.path[len(base) :]) and not _is_set_aside(loss.path, {loss.state}, threat)
            if threat.kind == "overwrite" and threat.source:
                is_taken = is_taken and _would_change(loss.path, threat.source + loss.path[len(base) :])
            if is_taken and self._is_work(loss, threat) and self.rule_for(threat, loss):
                yield loss

    def _replaced_by(self, archive: Archive, folder: str, threat: Threat) -> list[_Loss]:
        if os.path.normpath(archive.path) in self._situation.past.traces.packed:
            return []  # it puts back what it had set aside
        replaced = archive.would_change(folder)
        top = os.path.commonpath(replaced) if replaced else ""
        return [loss for loss in self._unsaved(top, threat) if loss.path in replaced] if top else []

    def _repository(self, threat: Threat) -> Repository:
        is_known = self._situation.sees_disk and not marks.is_unknown(threat.path)
        if not (is_known and (repository := Repository.around(Path(threat.path)))):
            raise GitError("there is no repository to ask")
        return repository

    def is_safe_unseen(self, threat: Threat) -> bool:
        """Whether the line itself, or the conversation, answers for it."""
        past = self._situation.past
        if threat.kind == "stash":
            return not self._situation.sees_disk and past.is_own_stash([])
        return _is_set_aside(threat.path, set(threat.states), threat) or past.vouches_for(threat.path)

    def _ask_status(self, repository: Repository, base: str) -> dict[str, State]:
        states: dict[str, State] = {}
        for entry in repository.status(os.path.relpath(base, repository.root), ignored=True):
            by_letter: dict[str, State] = {"?": "untracked", "!": "ignored", " ": "staged"}
            states[f"{repository.root}/{entry.path}".rstrip("/")] = by_letter.get(entry.unstaged, "changed")
        return states

    def _unsaved(self, base: str, threat: Threat, *, is_nested: bool = False) -> Iterator[_Loss]:
        """Each file at or under `base` that git does not have as it is."""
        repository = Repository.around(Path(os.path.dirname(base) if os.path.islink(base) else base))
        if repository and ".git" in Path(base).relative_to(repository.root).parts:
            if base == f"{repository.root}/.git":
                yield from self._history(repository)
            return
        listed: dict[str, State] = self._status(repository, base) if repository else {base: "untracked"}
        takes_nested = "unpushed" in threat.states
        if repository and takes_nested:
            if str(repository.root) == base and (is_nested or threat.kind == "delete"):
                yield from self._history(repository)
            listed = listed | dict.fromkeys(_submodules(repository, base), "untracked")
        brought = self._brought(repository, threat, listed)
        for path, state in listed.items():
            is_taken = state in threat.states or path in brought
            if not is_taken or (threat.kind == "clean" and not is_nested and state in TRACKED):
                continue
            start = base if is_within(base, path) else path
            for file in self._files(start, repository, prunes=state not in TRACKED):
                if not os.path.isdir(file) or os.path.islink(file):
                    yield _Loss(file, state, repository)
                elif takes_nested and file != base:
                    yield from self._unsaved(file, threat, is_nested=True)

    def _files(self, path: str, repository: Repository | None, *, prunes: bool) -> Iterator[str]:
        """The files at or under a path, less what can be rebuilt. A nested repository is given whole."""
        waiting = [path]
        while waiting:
            path = waiting.pop()
            is_folder = os.path.isdir(path) and not os.path.islink(path)
            if prunes and self._is_rebuildable(path if is_folder else os.path.dirname(path), repository):
                continue
            if not is_folder or os.path.lexists(f"{path}/.git"):
                yield from [path] * os.path.lexists(path)
                continue
            with contextlib.suppress(OSError):
                waiting += sorted((entry.path for entry in os.scandir(path)), reverse=True)
            self._seen += 1
            if self._seen > _MAX_FOLDERS:
                raise GitError("there are too many folders to look at")

    def _ask_rebuildable(self, folder: str, repository: Repository | None) -> bool:
        """Whether it is, or lies in, what a tool makes. Build output need not be ignored, only untracked."""
        root = repository.root if repository else Path(self._places.real_project or "/")
        name = folder.removeprefix(f"{root}/")
        if name.startswith("/"):
            return False
        if self._is_rebuildable(os.path.dirname(folder), repository):
            return True
        if self._places.is_output(name):
            return not (repository and self._tracks(repository, name))
        return bool(rebuildable.among([name], root, repository, ignored=[name]))

    def _brought(self, repository: Repository | None, threat: Threat, listed: dict[str, State]) -> set[str]:
        """Untracked files in whose place a discard would put those of another commit."""
        if not (repository and threat.source and "untracked" in listed.values()) or threat.source[0] in "-/":
            return set()
        names = repository.ask(
            "ls-tree", "-rz", "--name-only", marks.ANY.sub("HEAD", threat.source), allow=(0, 128)
        )
        paths = (f"{repository.root}/{name}" for name in _names(names))
        return {path for path in paths if listed.get(path) == "untracked"}

    def _history(self, repository: Repository) -> Iterator[_Loss]:
        if os.path.isdir(folder := f"{repository.root}/.git"):
            older = f"--min-age={int(self._situation.past.started)}"
            if repository.ask(
                "rev-list", "-1", older, "--branches", "--glob=refs/stas[h]", "--not", "--remotes", "--tags"
            ):
                yield _Loss(folder, "unpushed", repository)

    def _is_work(self, loss: _Loss, threat: Threat) -> bool:
        path = loss.path
        if self._places.is_generated(path) or (loss.state not in TRACKED and rebuildable.is_expendable(path)):
            return False
        if threat.spares and self._is_spared(loss, threat):
            return False
        if loss.state not in TRACKED and _is_compiled(path):
            return False
        # The project's own scripts know what its output is.
        is_output = loss.state == "ignored" and (threat.script or self._places.is_built(path))
        if is_output and not self._places.is_data(path):
            return False
        if threat.kind in ("overwrite", "write"):
            return _text(path) != "" and (loss.repository is not None or self._is_uncovered(path))
        return not (os.path.islink(path) and loss.state not in TRACKED)

    def _is_spared(self, loss: _Loss, threat: Threat) -> bool:
        assert loss.repository
        name = os.path.relpath(loss.path, loss.repository.root)
        is_deeper = "*/" in threat.spares and os.path.dirname(loss.path) != threat.path
        if is_deeper and not self._tracks(loss.repository, os.path.dirname(name)):
            return True
        return any(
            is_within(name, glob) or any(fnmatchcase(part, glob) for part in name.split("/"))
            for glob in threat.spares
        )

    def rule_for(self, threat: Threat, loss: _Loss) -> str:
        """Empty if this work is no loss after all."""
        past, has_checkpoints = self._situation.past, self._situation.settings.undo == "on"
        keeps_index = threat.kind in ("overwrite", "write") or "staged" not in threat.states
        if loss.state != "unpushed" and past.is_own_work(loss.path, by_index=keeps_index):
            return "no-checkpoint" if has_checkpoints and past.is_beyond_checkpoints(loss.path) else ""
        if self._has_copy(loss.path):
            return ""
        if threat.kind != "write" or (unsaved := _unsaved_lines(loss)) is None:
            return "uncommitted"
        written = {line.strip() for line in threat.text.splitlines()}
        if not (dropped := [line for line in unsaved if line.strip() not in written]):
            return ""
        if threat.text == _committed(loss) or (has_read := past.has_read(loss.path, dropped)) is None:
            return "uncommitted"
        return "" if has_read else "unread"

    def _has_copy(self, path: str) -> bool:
        """Whether an earlier call set it aside, and nobody else has been seen to change it since."""
        traces = self._situation.past.traces
        copies = (to + path[len(source) :] for source, to in traces.copies if is_within(path, source))
        return any(
            os.path.isfile(copy)
            and not any(is_within(copy, folder) for folder in self._deleted)
            and (path in traces.written or not _would_change(path, copy))
            for copy in copies
        )

    def _is_uncovered(self, path: str) -> bool:
        return self._situation.settings.undo == "off" or self._situation.past.is_beyond_checkpoints(path)

    def at_stash(self, threat: Threat) -> Iterator[Finding]:
        if self._places.is_throwaway(threat.path):
            return
        repository, past = self._repository(threat), self._situation.past
        number = re.sub(r"\D", "", threat.source)
        log = repository.ask("log", "-g", "--format=%ct %H %P%x00%s", "refs/stash", "--")
        listed = log.decode(errors="replace").splitlines()
        for line in listed[int(number[:6]) :][:1] if number else listed:
            commits, _, subject = line.partition("\0")
            at, stash, base, _, *untracked = commits.split()
            names = _names(repository.ask("diff", "-z", "--name-only", base, stash))
            for commit in untracked:
                names += _names(repository.ask("ls-tree", "-rz", "--name-only", commit))
            paths = [f"{repository.root}/{name}" for name in names]
            is_safe = len(names) <= _MAX_LOSSES and (
                (int(at) >= int(past.started) and past.is_own_stash(paths))
                or all(_is_back(repository, name, stash, base, untracked) for name in names)
            )
            if not is_safe:
                yield Finding("stash", f"{subject} ({_listed(names)})", threat.script)
                return
        if number and len(listed) <= int(number[:6]):
            raise GitError("there is no such stash")

    def described(self, rule: str, losses: list[_Loss], script: str) -> Finding:
        losses.sort(key=lambda loss: (loss.state not in TRACKED, loss.path))
        names, shown = [], []
        for loss in losses[:_NAMED]:
            name = self._places.shown(loss.path)
            lines = _unsaved_lines(loss) or []
            changed = counted(len(lines), "new line") if lines else "changed"
            names.append(f"{name} ({_DESCRIPTIONS.get(loss.state, changed)})")
            if lines and not self._places.is_credential(loss.path):
                shown += [name, *(f"  + {marks.shown(line)}" for line in lines[:_SHOWN_LINES])]
                shown += ["  …"] * (len(lines) > _SHOWN_LINES)
        more = len(losses) - _NAMED
        rest = f" and {'at least ' * (len(losses) == _MAX_LOSSES)}{more} more" if more > 0 else ""
        return Finding(rule, ", ".join(names) + rest, script, "\n".join(shown))


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _is_set_aside(path: str, states: set[State], threat: Threat) -> bool:
    for saved, which in threat.set_aside:
        if is_within(path, saved) or (GLOB.search(saved) and fnmatchcase(path, saved)):
            states = states - which
    return not states


def _submodules(repository: Repository, base: str) -> list[str]:
    """Git's status does not look inside them."""
    if not os.path.isdir(base):
        return []
    entries = _names(
        repository.ask("ls-files", "-z", "--stage", "--", os.path.relpath(base, repository.root))
    )
    return [
        f"{repository.root}/{entry.partition('\t')[2]}" for entry in entries if entry.startswith("160000")
    ]


def _would_change(path: str, source: str) -> bool:
    return os.path.isfile(source) and (_text(source) or False) != _text(path)


def _is_compiled(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)):
        return False
    with Path(path).open("rb") as file:
        return file.read(4) in _PROGRAMS


def _text(path: str) -> str | None:
    """None unless it is a text file of a usual size."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MAX_TEXT:  # noqa: PTH202
            return None
        data = Path(path).read_bytes()
    except OSError:
        return None
    return None if b"\0" in data else data.decode(errors="replace")


def _blob(repository: Repository, commit: str, name: str) -> str:
    try:
        return (repository.blob(f"{commit}:{name}") or b"").decode(errors="replace")
    except GitError:
        return ""


def _committed(loss: _Loss) -> str | None:
    if loss.repository is None or loss.state not in TRACKED:
        return None
    return _blob(loss.repository, "HEAD", os.path.relpath(loss.path, loss.repository.root))


def _new_lines(text: str, before: str) -> list[str]:
    known = set(before.splitlines())
    return [line for line in text.splitlines() if line.strip() and line not in known]


def _unsaved_lines(loss: _Loss) -> list[str] | None:
    return None if (text := _text(loss.path)) is None else _new_lines(text, _committed(loss) or "")


def _is_back(repository: Repository, name: str, stash: str, base: str, untracked: list[str]) -> bool:
    """Whether all that a stash adds to a file is in the work tree, as after a `pop` that met a conflict."""
    stashed = "".join(_blob(repository, commit, name) for commit in (stash, *untracked))
    added = _new_lines(stashed, _blob(repository, base, name))
    now = _text(f"{repository.root}/{name}") or ""
    return not _new_lines("\n".join(added), now) if added else now == stashed
