"""What a line aims at files that exist, and what it has copied, stashed or committed first.

So that an ordinary command costs no process, git is asked only afterwards, by losses.py.
"""

# ruff: noqa: PTH112, PTH113  (pathlib raises on a path that is too long, or not ours to see)

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from sidecar.verdicts import marks
from sidecar.verdicts.archives import Archive, unpacked_by
from sidecar.verdicts.process import Process, paths_in
from sidecar.verdicts.situation import GLOB, Situation, is_within, on_disk
from sidecar.workspace import rebuildable
from sidecar.workspace.git import Repository

# "staged" is a change that is all in the index; "unpushed" is said of a repository's own .git.
type State = Literal["changed", "staged", "untracked", "ignored", "unpushed"]
type States = frozenset[State]

TRACKED: States = frozenset({"changed", "staged"})
VISIBLE: States = TRACKED | {"untracked"}
ALL: States = VISIBLE | {"ignored", "unpushed"}


@dataclass(frozen=True, slots=True)
class Threat:
    kind: Literal["delete", "overwrite", "write", "discard", "clean", "stash"]
    path: str  # absolute; it may hold globs
    states: States = ALL  # the work that it takes
    command: str = ""  # of git's: it is stopped as it stands if git cannot be asked
    text: str = ""  # of a write: what takes the file's place
    source: str = ""  # the commit, or of an overwrite the folder, whose files it brings
    spares: tuple[str, ...] = ()  # of a clean: globs for names; "*/" is every folder that git does not know
    script: str = ""  # the project's own, if it is in one
    archive: Archive | None = None  # of an overwrite: what is unpacked in the folder
    set_aside: tuple[tuple[str, States], ...] = ()


@dataclass(slots=True)
class Threats:
    """What one call aims at the project's files, and what it has done to keep them safe."""

    situation: Situation
    found: list[Threat] = field(default_factory=list)
    copies: set[tuple[str, str]] = field(default_factory=set)  # from where, and to where
    packed: set[str] = field(default_factory=set)  # archives
    _set_aside: tuple[tuple[str, States], ...] = ()
    _stashed: list[tuple[tuple[str, States], ...]] = field(default_factory=list)
    _added: tuple[tuple[str, States], ...] = ()
    _read: set[str] = field(default_factory=set)
    _emptied: set[str] = field(default_factory=set)
    _moved: dict[str, str] = field(default_factory=dict)  # where each path came from
    _new_repositories: list[str] = field(default_factory=list)
    _has_unstaged: bool = False
    _piped: Process | None = None  # the latest `git diff` of the work tree, or `git archive`
    _stash_is: Literal["", "applied", "popped"] = ""

    def to_file(self, threat: Threat, *, is_fresh: bool = False) -> None:
        """What `is_fresh` takes the file's place and cannot have been made from it."""
        if marks.is_unknown(threat.path) or not self.situation.sees_disk:
            return
        path = on_disk(threat.path, follow=threat.kind != "delete")
        if threat.kind == "delete" and (origin := self._moved.get(path)):
            self._set_aside = tuple(each for each in self._set_aside if each[0] != origin)
            path = origin
        if threat.kind == "delete":
            self._forget_copies_in(path)
        is_edit = not is_fresh and os.path.normpath(threat.path) in self._read - self._emptied
        if threat.kind != "delete" and (is_edit or not os.path.isfile(path)):
            return  # to read a file and then replace it is to edit it
        is_junk = path.endswith(marks.NO_WORK) or (GLOB.search(path) and rebuildable.is_expendable(path))
        if self.situation.places.is_in_project(path) and not is_junk and fixed_part(path):
            self.found.append(replace(threat, path=path, set_aside=self._all_set_aside()))

    def _forget_copies_in(self, deleted: str) -> None:
        """A copy that is deleted in turn has saved nothing, unless it was copied on."""
        saved = {path for path, _ in self._set_aside}
        for source in {source for source, to in self.copies if is_within(to, deleted) and to not in saved}:
            if all(is_within(to, deleted) for each, to in self.copies if each == source):
                self._set_aside = tuple(each for each in self._set_aside if each[0] != source)
                self.found = [
                    replace(threat, set_aside=tuple(each for each in threat.set_aside if each[0] != source))
                    if threat.kind == "delete"
                    else threat
                    for threat in self.found
                ]

    def note_read(self, paths: Iterable[str]) -> None:
        self._read.update(map(os.path.normpath, itertools.islice(paths, 20)))

    def before_redirect(self, path: str) -> None:
        """Unless an earlier command has read the file, this one will read it too late."""
        if (path := os.path.normpath(path)) not in self._read:
            self._emptied.add(path)

    def _all_set_aside(self) -> tuple[tuple[str, States], ...]:
        return (*self._set_aside, *itertools.chain(*self._stashed))

    def by_git(self, process: Process, script: str) -> None:
        """A command that the policy lists as discarding work or a stash."""
        for threat in _discarded_by(process):
            path = threat.path if marks.is_unknown(threat.path) else on_disk(threat.path, follow=False)
            aimed_at = (path, on_disk(process.folder, follow=True))
            if any(is_within(each, new) for new in self._new_repositories for each in aimed_at):
                continue
            if threat.kind == "stash" and self._stash_is == "applied" and process.args[:1] == ["drop"]:
                self._stash_is = ""
                continue
            # What the line takes out of the stash, or puts there, is not yet where we could look at it.
            is_ahead = bool(self._stashed) if threat.kind == "stash" else self._stash_is == "popped"
            states = (
                threat.states | TRACKED if self._has_unstaged and threat.kind == "discard" else threat.states
            )
            kept_in_index = self._added if "staged" not in states else ()
            set_aside = () if threat.kind == "stash" else self._all_set_aside() + kept_in_index
            path = marks.NOWHERE if is_ahead else path
            self.found.append(
                replace(
                    threat, path=path, states=states, command=str(process), script=script, set_aside=set_aside
                )
            )

    def notice(self, process: Process, script: str) -> None:
        """Remember what a program copies, commits or makes, once its own threats are noted."""
        given, name = process.given, process.name
        if name in ("git apply", "patch"):
            self._note_reversal(process, script)
        elif unpacked := unpacked_by(process):
            self._note_unpacking(process, *unpacked, script)
        if name.startswith("git "):
            self._notice_git(process)
        elif name in ("cp", "mv", "rsync", "ditto") and not _copies_nothing(process):
            sources = _real_paths(process, paths_in(process, "sources"))
            pairs = list(zip(sources, _real_paths(process, paths_in(process, "destination")), strict=False))
            if given.has("-n", "--no-clobber", "--ignore-existing"):
                sources = [each for each in sources if not os.path.isfile(dict(pairs).get(each, ""))]
            else:
                self._note_merges(pairs)
            if name == "cp" and not given.has("-r", "-R", "-a", "--recursive", "--archive"):
                sources = [source for source in sources if not os.path.isdir(source)]
            self._set_aside += _less_excluded(process, sources)
            if name == "mv":
                self._moved.update((destination, source) for source, destination in pairs)
            else:
                self.copies.update(pairs)
        elif name == "zip" or (name == "tar" and given.has("-c", "--create")):
            self._set_aside += _less_excluded(process, _real_paths(process, given.operands))
            archives = given.operands[:1] if name == "zip" else given.values("-f", "--file")
            self.packed.update(os.path.normpath(process.path(word)) for word in archives)
        elif process.is_among("printers") or process.is_among("pickers") or process.is_among("interpreters"):
            self.note_read(map(process.path, given.operands))

    def _note_reversal(self, process: Process, script: str) -> None:
        """To take back a diff of the work tree is to restore its files."""
        given, diff = process.given, self._piped
        patch = next(map(process.read, given.operands * (process.name != "patch")), process.stdin)
        if (
            diff
            and diff.name == "git diff"
            and patch == marks.SOME_NAME
            and given.has("-R", "--reverse")
            and not given.has("--check", "--cached", "--stat", "--dry-run")
        ):
            named = [
                word for word in diff.given.operands if fixed_part(on_disk(diff.path(word), follow=False))
            ]
            self.by_git(replace(diff, name="git restore", args=["--", *named]), script)

    def _note_unpacking(self, process: Process, archive: Archive, folder: str, script: str) -> None:
        places, folder = self.situation.places, on_disk(folder, follow=True)
        if not (self.situation.sees_disk and places.is_in_project(folder) and os.path.isdir(folder)):
            return
        if os.path.isfile(archive.path) and process.disk.written_to(archive.path) is None:
            self.found.append(
                Threat("overwrite", folder, script=script, archive=archive, set_aside=self._all_set_aside())
            )
        elif (git := self._piped) and git.name == "git archive" and not archive.path:
            is_in_place = on_disk(git.folder, follow=True) == folder and not git.given.has("--prefix")
            named = git.given.operands[1:] or ["."]
            if is_in_place:
                self.by_git(replace(git, name="git restore", args=["--", *named]), script)

    def _note_merges(self, pairs: list[tuple[str, str]]) -> None:
        """A tree that is copied into another overwrites the files that both have."""
        for source, target in pairs if self.situation.sees_disk else ():
            tree, folder = fixed_part(source), fixed_part(target)
            if tree and folder and os.path.isdir(folder) and self.situation.places.is_in_project(folder):
                self.found.append(Threat("overwrite", target, source=tree, set_aside=self._all_set_aside()))

    def _notice_git(self, process: Process) -> None:
        given = process.given
        match process.name.removeprefix("git "), given.operands:
            case "stash", ["pop" | "apply" as verb, *_]:
                is_ours = bool(self._stashed)
                del self._stashed[-1:]
                self._stash_is = "applied" if verb == "apply" else "" if is_ours else "popped"
            case "stash", words if words[:1] in ([], ["push"], ["save"]) or process.args[0].startswith("-"):
                states = ALL if given.has("-a", "--all") else TRACKED
                states |= VISIBLE if given.has("-u", "--include-untracked") else states
                named = [] if words[:1] == ["save"] else words[words[:1] == ["push"] :]
                if not given.has("-p", "--patch", "-S", "--staged"):
                    self._stashed.append(_in_tree(process, named, states))
            case "reset" | "restore" as verb, _ if verb == "reset" or given.has("-S", "--staged"):
                self._has_unstaged = True
            case "diff" | "archive" as verb, words:
                commits = [word for word in words if re.search(r"^HEAD|[~^]\d*$|^[\da-f]{7,}$", word)]
                is_history = len(commits) > 1 or any(re.search(r"\w\.\.", word) for word in words)
                self._piped = None if verb == "diff" and is_history else process
            case "add", words:
                self._added += _in_tree(process, words, TRACKED if given.has("-u", "--update") else VISIBLE)
            case "commit", words if not given.has("--dry-run"):
                states = TRACKED if words or given.has("-a", "--all") else frozenset[State](["staged"])
                self._set_aside += self._added + _in_tree(process, words, states)
            case ("init", [*_, target]) | ("clone", [_, target]) | ("worktree", ["add", target, *_]):
                self._note_repository(process.path(target))
            case "clone", [address]:
                self._note_repository(
                    process.path(address.rstrip("/").rpartition("/")[2].removesuffix(".git"))
                )
            case "init", []:
                self._note_repository(process.folder)

    def _note_repository(self, path: str) -> None:
        if not marks.is_unknown(path) and not os.path.lexists(path := on_disk(path, follow=False)):
            self._new_repositories.append(path)

    def note_kept(self, process: Process) -> None:
        """The output of this `cat` or `git diff` goes to a file."""
        given = process.given
        if process.name == "cat":
            kept = (
                word for word in given.operands if os.path.normpath(process.path(word)) not in self._emptied
            )
            self._set_aside += tuple((path, ALL) for path in _real_paths(process, list(kept)))
        if process.name == "git diff" and not given.has(
            "--stat", "--name-only", "--name-status", "--numstat", "--cached", "--staged"
        ):
            named = [word for word in given.operands if os.path.lexists(process.path(word))]
            self._set_aside += _in_tree(process, named, TRACKED)


def _copies_nothing(process: Process) -> bool:
    is_rehearsal = process.given.has("--dry-run", *["-n"] * (process.name == "rsync"))
    return is_rehearsal or process.args[-1:] == [os.devnull]


def _less_excluded(process: Process, paths: list[str]) -> tuple[tuple[str, States], ...]:
    """What a copy or an archive saves of these. An exclusion is looked for one level down."""
    excluded = [
        text.rstrip("/*").rpartition("/")[2] for text in process.given.values("--exclude", "-x") if text
    ]
    saved = []
    for path in paths:
        try:
            names = os.listdir(path) if excluded else []  # noqa: PTH208
        except OSError:
            names = []
        kept = [name for name in names if not any(fnmatchcase(name, glob) for glob in excluded)]
        saved += [path] if len(kept) == len(names) else [f"{path}/{name}" for name in kept]
    return tuple((path, ALL) for path in saved)


def _real_paths(process: Process, words: list[str]) -> list[str]:
    paths = map(process.path, words[:50])
    return [on_disk(path, follow=False) for path in paths if not marks.ANY.search(path)]


def _root(process: Process) -> str:
    """Of the work tree that a git command acts on."""
    if marks.is_unknown(process.folder):
        return marks.NOWHERE
    folder = on_disk(process.folder, follow=True)
    repository = Repository.around(Path(folder))
    return str(repository.root) if repository else folder


def _in_tree(process: Process, words: list[str], states: States) -> tuple[tuple[str, States], ...]:
    return tuple((path, states) for path in (_real_paths(process, words) if words else [_root(process)]))


def _discarded_by(process: Process) -> Iterator[Threat]:
    given, verb = process.given, process.name.removeprefix("git ")
    words, source = given.operands, ""
    if verb == "stash":
        yield Threat(
            "stash", _root(process), source="" if words[0] == "clear" else "".join(words[1:2]) or "0"
        )
        return
    if verb in ("worktree", "submodule"):
        if not process.disk.is_seen:
            return  # a log seldom shows what is in one, and most are clean
        is_seen = os.path.lexists(f"{_root(process)}/.git")
        for path in (path for word in words[1:] or ["."] for path in _work_trees(process, word)):
            if not is_seen or marks.is_unknown(path) or fixed_part(on_disk(path, follow=True)):
                yield Threat("discard", path, VISIBLE)
        return
    if verb == "clean":
        states: set[State] = {"ignored"} if given.has("-X") else {"untracked"}
        states.update(["ignored"] if given.has("-x") else [])
        states.update([*TRACKED, "unpushed"] if len(given.values("-f", "--force")) > 1 else [])
        spares = (
            *(text.strip("/") for text in given.values("-e", "--exclude")),
            *["*/"] * (not words and not given.has("-d")),
        )
        for path in _pathspecs(process, words or ["."]):
            yield Threat("clean", path, frozenset(states), spares=spares)
        return
    if verb == "restore":
        source = next(iter(given.values("-s", "--source")), "")
    elif verb != "checkout":
        words, source = [], "".join(words[:1])
    elif "--" in process.args:
        paths = process.args[process.args.index("--") + 1 :]
        words, source = paths, "".join(words[: len(words) - len(paths)][:1])
    elif len(words) > (not given.has("-f", "--force")) and not fixed_part(
        on_disk(process.path(words[0]), follow=False)
    ):
        words, source = words[1:], words[0]
    resets_index = not words or given.has("-S", "--staged") or (verb == "checkout" and bool(source))
    for path in _pathspecs(process, words):
        yield Threat("discard", path, TRACKED if resets_index else frozenset({"changed"}), source=source)


def _work_trees(process: Process, word: str) -> list[str]:
    """A word that is not known may name any of them. Git also takes the end of a path for a name."""
    path, listed = process.path(word), Path(_root(process), ".git", "worktrees")
    if process.name != "git worktree" or os.path.isdir(path):
        return [path]
    try:
        trees = [
            os.fsdecode(file.read_bytes()).strip().removesuffix("/.git") for file in listed.glob("*/gitdir")
        ]
    except (OSError, ValueError):
        return [marks.NOWHERE]
    if marks.is_unknown(word):
        return [str(listed / "any" / tree) for tree in trees] if os.path.isdir(listed.parent) else [path]
    return [tree for tree in trees if tree.endswith(f"/{word}")] or [path]


def _pathspecs(process: Process, words: list[str]) -> list[str]:
    if not words or any(word.startswith(":") or marks.is_unknown(word) for word in words):
        return [_root(process)]
    return [process.path(word) for word in words]


def fixed_part(path: str) -> str | None:
    """The file, or the folder in which a glob starts; None if nothing is there. `[id].tsx` may be a name."""
    fixed = path
    while not os.path.lexists(fixed):
        fixed, name = os.path.split(fixed)
        if not GLOB.search(name) and not GLOB.search(fixed):
            return None
        if not GLOB.search(name) and os.path.lexists(fixed):
            return None
    return fixed
