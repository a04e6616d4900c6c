"""Where a command runs, and what it would mean to do something to a path from there."""

# ruff: noqa: PTH112, PTH113  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator

from sidecar import paths
from sidecar.features.guard import globs, marks, rules
from sidecar.features.guard.globs import Parts, Patterns, is_below, may_hold, parts_of
from sidecar.features.guard.rules import Effect

_MAX_PATH = 4096
_MAX_NAME = 255
_UNNAMEABLE = re.compile("[\0\ud800-\udfff]")


def absolute(path: str, folder: str) -> str:
    return path if path.startswith("/") or marks.is_unknown(path) else f"{folder}/{path}"


def _real(path: str) -> Parts:
    return parts_of(os.path.realpath(path))


class Places:
    def __init__(self, home: str, project: str, temp: str, own: Parts, protected: Parts) -> None:
        self.home = os.path.normpath(home)
        self._home = _real(home)
        self.project = project if project and not may_hold(_real(project), self._home) else None
        self._project = _real(project) if self.project else None
        folders = [*rules.paths()["temp"], *([temp] if temp.startswith("/") else [])]
        self._temps = [parts for parts in map(_real, folders) if parts and parts != self._home]
        self._own_folders = [_real(folder) for folder in own if folder]
        if not self._in_project(shipped := _real(str(paths.SHIPPED / "policies"))):
            self._own_folders.append(shipped)
        self._config_file = _real(f"{own[0]}/config.toml")  # it may be a link into the user's dotfiles
        self._service_keys = _real(f"{own[1]}/service")
        in_project = [
            f"{project}/{text}" for text in protected if project and not text.startswith(("/", "~"))
        ]
        self._groups: dict[str, Patterns] = {}
        self._listed = self._patterns((*protected, *in_project))

    def _patterns(self, patterns: Parts) -> Patterns:
        """Under both the names that a link gives them."""
        named = [self.home + text[1:] if text.startswith("~/") else text for text in patterns]
        return Patterns({*named, *(os.path.realpath(text) for text in named if text.startswith("/"))})

    def _group(self, name: str) -> Patterns:
        if name not in self._groups:
            self._groups[name] = self._patterns(rules.paths()[name])
        return self._groups[name]

    def is_credential(self, path: str) -> bool:
        """Or a folder that holds the user's keys."""
        names = _names(path, follow=True)
        return not self._is("public", names[-1:]) and (
            self._is("credentials", names) or self._is("keys", names) or self._group("keys").lie_in(names[-1])
        )

    def is_token(self, path: str) -> bool:
        """Whether this credential file holds one value, to authenticate with."""
        names = _names(path, follow=True)
        return self._is("tokens", names) and not self._is("not_tokens", names)

    def rules_for(self, effect: Effect, path: str, *, strict: bool) -> Iterator[str]:
        """The rules that this would break. `strict` adds the files that are protected by default."""
        names = _names(path, follow=effect not in ("delete", "wipe", "move") or path.endswith("/"))
        only_reads = effect in ("read", "send")
        is_service_key = is_below(names[-1], self._service_keys)
        if is_service_key or (not only_reads and self._is_own(effect, names)):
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
        empties = bool(path) and globs.is_everything(path[-1])
        folder = path[:-1] if empties else path
        if is_tree and (may_hold(folder, self._home) or (len(folder) == 1 and self._is("system", [folder]))):
            return "wipe"
        if self._project is None or effect == "change-tree":
            return None
        if is_tree and len(path) < len(self._project) and may_hold(path, self._project):
            return "wipe"
        if is_tree and may_hold(path, (*self._project, ".git")):
            return "project-root"
        if empties and effect in ("wipe", "delete") and folder == self._project:
            return "project-root"
        kept = ((*self._project, ".git", name) for name in rules.paths()["history"])
        is_history = any(may_hold(path[: len(name)], name) and len(path) >= len(name) for name in kept)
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
        text = "/" + "/".join(path)
        if effect in ("replace", "save"):
            is_lost = os.path.isfile(text) or (self._is("vital", [path]) and not os.path.isdir(text))
            return not is_lost or self._is("replaceable", [path])
        if effect in ("wipe", "change-tree") or globs.GLOB.search(text):
            return False
        is_personal = is_below(path, self._home[:1]) and not any(part.startswith(".") for part in path[:-1])
        return not (
            os.path.lexists(text) or is_personal or self._is("system", [path]) or self._is("vital", [path])
        )


def _names(path: str, *, follow: bool) -> list[Parts]:
    """The path as written and, where that differs, as the disk resolves it. Unknown text becomes a glob."""
    text = marks.ANY.sub("*", _UNNAMEABLE.sub("_", path[:_MAX_PATH]))
    text = "/".join(part[:_MAX_NAME] for part in text.split("/"))
    written = parts_of(os.path.normpath(text))
    if marks.is_unknown(path):
        return [written]
    folder, _, name = text.rpartition("/")
    real = _real(text) if follow or name in ("", ".", "..") else (*_real(folder or "/"), name)
    return [written] if real == written else [written, real]
