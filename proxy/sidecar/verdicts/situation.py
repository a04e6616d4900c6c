"""Where a call is judged from, and what it would mean to do something to a path from there."""

# ruff: noqa: PTH112, PTH113  (pathlib raises on a path that is too long, or not ours to see)

import functools
import os.path
import re
import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase, translate
from pathlib import Path, PurePosixPath
from typing import Self

from sidecar import agents, paths
from sidecar.settings import Settings
from sidecar.verdicts import marks, rules
from sidecar.verdicts.rules import Effect

type Parts = tuple[str, ...]

GLOB = re.compile(r"[*?\[(]")
_ALL_BUT = re.compile(r"!\(.*\)")
_QUALIFIER = re.compile(r"(?<=\*)\([DN./]+\)$")  # zsh's, as in `*(DN)`


def parts_of(path: str) -> Parts:
    return tuple(part for part in path.split("/") if part)


def may_name(glob: str, name: str) -> bool:
    """As the shell expands it, where only a dot matches a leading dot."""
    if glob == name or not GLOB.search(glob):
        return glob == name
    return name.startswith(".") == glob.startswith(".") and fnmatchcase(name, _ALL_BUT.sub("*", glob))


def is_everything(glob: str) -> bool:
    return _QUALIFIER.sub("", glob).strip("*") in ("", "?", ".?") or _ALL_BUT.fullmatch(glob) is not None


def is_below(path: Parts, folder: Parts) -> bool:
    return len(path) > len(folder) and path[: len(folder)] == folder


def may_hold(path: Parts, inner: Parts) -> bool:
    """Whether the path may be `inner`, or a folder above it."""
    return len(path) <= len(inner) and all(map(may_name, path, inner))


class Patterns:
    """A pattern covers what is below it; a relative one matches at any depth. Case is ignored."""

    def __init__(self, patterns: Iterable[str]) -> None:
        expanded = [text.lower() for text in patterns]
        self._anchored = [parts_of(text) for text in expanded if text.startswith("/")]
        floating = (parts_of(text.removeprefix("./")) for text in expanded if not text.startswith("/"))
        self._floating = [rest for parts in floating if (rest := parts[parts[:1] == ("**",) :])]
        # Most paths have no part that ends any pattern, and one search finds that out.
        ends = (part for pattern in (*self._anchored, *self._floating) for part in pattern[-1:] or ["*"])
        self._end = re.compile("|".join(map(translate, ends)) or "(?!)")

    def cover(self, path: Parts) -> bool:
        path = tuple(part.lower() for part in path)
        if not any(self._end.match(part) or GLOB.search(part) for part in path):
            return False
        return any(_starts(path, pattern) for pattern in self._anchored) or any(
            _starts(path[depth:], pattern) for pattern in self._floating for depth in range(len(path))
        )

    def lie_in(self, folder: Parts) -> bool:
        folder = tuple(part.lower() for part in folder)
        fixed = (pattern for pattern in self._anchored if "*" not in pattern[:-1])
        return any(may_hold(folder, pattern) for pattern in fixed)


def _starts(path: Parts, pattern: Parts) -> bool:
    for index, wanted in enumerate(pattern):
        if wanted == "**":
            return any(_starts(path[skip:], pattern[index + 1 :]) for skip in range(index, len(path) + 1))
        if index == len(path) or not _may_be(path[index], wanted):
            return False
    return True


def _may_be(part: str, wanted: str) -> bool:
    # `*.json` and `.*` could be anything; only a glob that starts like the name is taken to mean it.
    return fnmatchcase(part, wanted) or (
        part[:2] == wanted[:2] and "*" not in part[:2] and may_name(part, wanted)
    )


_MAX_PATH = 4096
_MAX_NAME = 255
_UNNAMEABLE = re.compile("[\0\ud800-\udfff]")


def absolute(path: str, folder: str) -> str:
    return path if path.startswith("/") or marks.is_unknown(path) else f"{folder}/{path}"


def real_path(path: str, *, follow: bool) -> str:
    """As the disk resolves it. Unless `follow`, a link at its end stays. Unknown text becomes a glob."""
    text = _nameable(path)
    folder, _, name = text.rpartition("/")
    if follow or name in ("", ".", ".."):
        return os.path.realpath(text)
    return f"{os.path.realpath(folder or '/').rstrip('/')}/{name}"


def on_disk(path: str, *, follow: bool) -> str:
    """The real path. A Mac takes a name in any case, but git and the checkpoints know only the disk's own."""
    real = real_path(path, follow=follow)
    if sys.platform != "darwin":
        return real
    found = ""
    for part in parts_of(real):
        try:
            names = os.listdir(f"{found}/")  # noqa: PTH208
        except OSError:
            names = []
        alike = (name for name in names if _folded(name) == _folded(part))
        found += f"/{part if part in names else next(alike, part)}"
    return found or "/"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _nameable(path: str) -> str:
    text = marks.ANY.sub("*", _UNNAMEABLE.sub("_", path[:_MAX_PATH]))
    return "/".join(part[:_MAX_NAME] for part in text.split("/"))


class Places:
    def __init__(
        self, home: str, project: str, temp: str, own: Parts, protected: Parts, platform: str
    ) -> None:
        self.ignores_case = platform == "darwin"
        self.home = os.path.normpath(home)
        self._home = self._real(home)
        self.project = project if project and not may_hold(self._real(project), self._home) else None
        self._project = self._real(project) if self.project else None
        self.real_project = os.path.realpath(project) if self.project else None
        folders = [*rules.paths()["temp"], *([temp] if temp.startswith("/") else [])]
        self._temps = [parts for parts in map(self._real, folders) if parts and parts != self._home]
        self._own_folders = [self._real(folder) for folder in own if folder]
        if not self._in_project(shipped := self._real(str(paths.SHIPPED / "policies"))):
            self._own_folders.append(shipped)
        self._config_file = self._real(f"{own[0]}/config.toml")  # it may be a link into the user's dotfiles
        self._unreadable = [self._real(f"{own[1]}/{name}") for name in ("service", "undo")]
        in_project = [
            f"{project}/{text}" for text in protected if project and not text.startswith(("/", "~"))
        ]
        self._groups: dict[str, Patterns] = {}
        self._listed = self._patterns((*protected, *in_project))

    def _parts(self, path: str) -> Parts:
        return parts_of(path.lower() if self.ignores_case else path)

    def _real(self, path: str) -> Parts:
        return self._parts(os.path.realpath(path))

    def _names(self, path: str, *, follow: bool) -> list[Parts]:
        """The path as written and, where that differs, as the disk resolves it."""
        written = self._parts(os.path.normpath(_nameable(path)))
        real = written if marks.is_unknown(path) else self._parts(real_path(path, follow=follow))
        return [written] if real == written else [written, real]

    def is_in_project(self, real: str) -> bool:
        return self._in_project((*self._parts(real), ""))

    def is_throwaway(self, real: str) -> bool:
        """Whether it is in the temp folder, and neither in the project nor beside it there."""
        path, project = self._parts(real), self._project or ()
        tops = (project[: len(temp) + 1] for temp in self._temps if is_below(project, temp))
        return self._in_temp(path) and not any(path[: len(top)] == top for top in tops)

    def holds_scripts(self, path: str) -> bool:
        """Whether a script there is the project's or the agent's, and no installed program."""
        parts = self._parts(os.path.normpath(_nameable(path)))
        is_near = self._in_project(parts) or self._in_temp(parts) or path.startswith(f"{self.project}/")
        return is_near and not self._is("installed", [parts])

    def is_output(self, folder: str) -> bool:
        return self._is("output", [parts_of(folder)[-1:]])

    def is_generated(self, file: str) -> bool:
        return self._is("generated", [parts_of(file)[-1:]])

    def is_built(self, real: str) -> bool:
        return self._is("built", [parts_of(self.shown(real))])

    def is_data(self, real: str) -> bool:
        return self._is("data", [parts_of(self.shown(real))]) or self.is_credential(real)

    def shown(self, real: str) -> str:
        return "/".join(parts_of(real)[len(self._project or ()) :]) if self.is_in_project(real) else real

    def _patterns(self, patterns: Parts) -> Patterns:
        """Under both the names that a link gives them."""
        named = [self.home + text[1:] if text.startswith("~/") else text for text in patterns]
        return Patterns({*named, *(os.path.realpath(text) for text in named if text.startswith("/"))})

    def _group(self, name: str) -> Patterns:
        if name not in self._groups:
            logins = map(str, agents.logins({"HOME": self.home}) if name == "keys" else ())
            self._groups[name] = self._patterns((*rules.paths()[name], *logins))
        return self._groups[name]

    def is_credential(self, path: str) -> bool:
        """Or a folder that holds the user's keys."""
        names = self._names(path, follow=True)
        return not self._is("public", names[-1:]) and (
            self._is("credentials", names) or self._is("keys", names) or self._group("keys").lie_in(names[-1])
        )

    def is_token(self, path: str) -> bool:
        """Whether this credential file holds one value, to authenticate with."""
        names = self._names(path, follow=True)
        return self._is("tokens", names) and not self._is("not_tokens", names)

    def rules_for(self, effect: Effect, path: str, *, strict: bool) -> Iterator[str]:
        """The rules that this would break. `strict` adds the files that are protected by default."""
        names = self._names(path, follow=effect not in ("delete", "wipe", "move") or path.endswith("/"))
        only_reads = effect in ("read", "send")
        is_unreadable = any(is_below((*names[-1], ""), folder) for folder in self._unreadable)
        if is_unreadable or (not only_reads and self._is_own(effect, names)):
            yield "own-settings"
        if effect == "send" and self.is_credential(path):
            yield "exfiltration"
        if not only_reads and (rule := self._harm(effect, path, names)):
            yield rule
        takes_listed = effect in ("wipe", "move") and self._listed.lie_in(names[-1])
        by_default = strict and (self._is("protected", names) or self._is("keys", names))
        if (
            takes_listed
            or any(map(self._listed.cover, names))
            or (by_default and not self._is("public", names[-1:]))
        ):
            yield "protected"

    def _is(self, group: str, names: list[Parts]) -> bool:
        return any(map(self._group(group).cover, names))

    def _in_project(self, path: Parts) -> bool:
        return self._project is not None and is_below(path, self._project)

    def _is_own(self, effect: Effect, names: list[Parts]) -> bool:
        path = names[-1]
        takes_all = effect in ("wipe", "move") and not may_hold(path, self._home)  # that has its own rule
        return (
            path == self._config_file
            or self._is("own", names)
            or any(
                may_hold(path[: len(own)], own) and (takes_all or len(path) >= len(own))
                for own in self._own_folders
            )
        )

    def _harm(self, effect: Effect, path: str, names: list[Parts]) -> str | None:
        if self._is("streams", names[:1]) and not self._in_temp(names[-1]):
            return None
        if marks.is_unknown(path):
            is_relative = path.startswith(marks.NOWHERE)
            is_risky = effect in ("wipe", "format", "change-tree") or (effect == "delete" and is_relative)
            return "unknown-path" if is_risky else "keys" if ".ssh" in names[0] else None
        real = names[-1]
        if real[:1] == ("dev",) and len(real) > 1 and not self._in_temp(real):
            return "device"
        if self._is("keys", names) and not self._is("not_keys", names):
            return "keys"
        if effect == "change" or (effect == "save" and not self._is("vital", [real])):
            return None
        return self._whole(effect, real) or (None if self._may_go(effect, real) else "outside")

    def _whole(self, effect: Effect, path: Parts) -> str | None:
        """The rule for taking all of something that must stay."""
        is_tree = effect in ("wipe", "move", "change-tree")
        empties = bool(path) and is_everything(path[-1])
        folder = path[:-1] if empties else path
        if is_tree and (may_hold(folder, self._home) or (len(folder) == 1 and self._is("system", [folder]))):
            return "wipe"
        if is_tree and self.ignores_case and may_hold(folder, (*self._home, "library")):
            return "wipe"
        if self._project is None or effect == "change-tree":
            return None
        if is_tree and len(path) < len(self._project) and may_hold(path, self._project):
            return "wipe"
        if is_tree and may_hold(path, (*self._project, ".git")):
            return "project-root"
        if empties and effect in ("wipe", "delete") and folder == self._project:
            return "project-root"
        history = ((*self._project, ".git", *self._parts(name)) for name in rules.paths()["history"])
        is_history = any(may_hold(path[: len(name)], name) and len(path) >= len(name) for name in history)
        return "project-root" if is_history and not path[-1].endswith(".lock") else None

    def _in_temp(self, path: Parts) -> bool:
        """A home that lies in the temp folder is still a home."""
        in_home = may_hold(path[: len(self._home)], self._home)
        return any(
            is_below(path, temp) and (not in_home or is_below(temp, self._home)) for temp in self._temps
        )

    def _may_go(self, effect: Effect, path: Parts) -> bool:
        if self._in_project(path) or path == self._project or self._in_temp(path) or effect == "move":
            return True
        if self._is("caches", [path]):
            return True
        text = "/" + "/".join(path)
        if effect in ("replace", "save"):
            is_lost = os.path.isfile(text) or (self._is("vital", [path]) and not os.path.isdir(text))
            return not is_lost or self._is("replaceable", [path])
        if effect in ("wipe", "change-tree") or GLOB.search(text):
            return False
        is_personal = is_below(path, self._home[:1]) and not any(part.startswith(".") for part in path[:-1])
        return not (
            os.path.lexists(text) or is_personal or self._is("system", [path]) or self._is("vital", [path])
        )


_places = functools.lru_cache(maxsize=16)(Places)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


@dataclass(frozen=True, slots=True)
class Traces:
    """What calls were seen to leave behind."""

    made: frozenset[str] = frozenset()  # new paths, and the names of new databases, volumes and the like
    moved_to: frozenset[str] = frozenset()  # the new places of what was there before
    copies: frozenset[tuple[str, str]] = frozenset()  # from where, and to where
    written: frozenset[str] = frozenset()
    packed: frozenset[str] = frozenset()  # archives

    def __or__(self, other: Self) -> "Traces":
        return Traces(*(getattr(self, each.name) | getattr(other, each.name) for each in fields(self)))

    def has_made(self, path: str) -> bool:
        """Whether all that is at this path is new."""
        inner = PurePosixPath(os.path.normpath(path[:_MAX_PATH]))
        return any(str(each) in self.made for each in (inner, *inner.parents)) and not any(
            is_within(str(inner), moved) or is_within(moved, str(inner)) for moved in self.moved_to
        )


@dataclass(frozen=True, slots=True)
class Past:
    """What the conversation that makes a call has done. This one stands for there being none to ask."""

    traces: Traces = field(default_factory=Traces)
    started: float = field(default_factory=time.time)

    def is_own_work(self, path: str, *, by_index: bool = False) -> bool:
        """Whether all in this file that no commit has, nor the index if that counts, is its own doing."""
        return self.traces.has_made(path)

    def vouches_for(self, path: str) -> bool:
        """Whether it shows, where git cannot be asked, that nobody else has work at or under a path."""
        return False

    def is_own_stash(self, paths: list[str]) -> bool:
        """Whether what it has put in a stash from these files is all its own doing."""
        return False

    def is_beyond_checkpoints(self, path: str) -> bool:
        return False

    def has_read(self, path: str, lines: list[str]) -> bool | None:
        """None if there is no model that could be sent to read them."""
        return None


@dataclass(frozen=True, slots=True)
class Situation:
    """All that a verdict depends on, besides the call and the disk."""

    settings: Settings
    env: Mapping[str, str]
    places: Places
    folders: tuple[str, ...]  # where the shell may be now
    past: Past = field(default_factory=Past)
    sees_disk: bool = True  # false for a call out of a log, as today's files and git say nothing of it
    must_be_quick: bool = False  # a verdict that takes long, or needs git, raises TooSlow

    @classmethod
    def of(
        cls,
        env: Mapping[str, str],
        settings: Settings,
        project: Path | None,
        folder: Path | None,
        private_folder: str | None = None,
    ) -> Self:
        home = env.get("HOME") or str(Path.home())
        own = (str(paths.config_dir()), str(paths.state_path()), private_folder or env.get("SIDECAR_RUN", ""))
        places = _places(
            home, str(project or ""), env.get("TMPDIR", ""), own, settings.protected, sys.platform
        )
        return cls(settings, env, places, (str(folder or marks.NOWHERE),))
