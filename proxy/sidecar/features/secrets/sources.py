"""Exact values: from the environment, the project's .env files and the usual credential files."""

import fnmatch
import functools
import io
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from sidecar import jsonio
from sidecar.features.secrets import patterns, private_keys, values
from sidecar.features.secrets.rules import rules
from sidecar.features.secrets.vault import Secret, Vault

MAX_FILE_BYTES = 1 << 20
MAX_FOLDERS = 500
MAX_DEPTH = 3
SEARCH_SECONDS = 10.0  # how long the list of a project's deeper .env files is trusted
_NOT_SECRET = re.compile(
    rb"(?i)(?:^|_)(?:id|sha\d*|hash|digest|commit|version|fingerprint|public|publishable)(?:_|$)"
)
_TOKEN = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])[\w+/=-]{20,}|(?=.*[g-zG-Z])[^\W_]{20,}")  # no hash or UUID
# `name = value`, `name: value` and `"name": "value"`, as INI, YAML, TOML and JSON have them.
_FIELD = re.compile(rb"""(?<![\w-])([\w-]{1,64})["']?[ \t]{0,64}[:=][ \t]{0,64}["']?([^\s"',]+)""")
_PGPASS = re.compile(rb"(?m)^(?:[^:\n]*:){4}([^\r\n]+)")


class Sources:
    def __init__(self, env: Mapping[str, str], vault: Vault) -> None:
        self._vault = vault
        self._env = dict(env)  # emptied once it has been read
        self.home = Path(env.get("HOME") or Path.home())
        self._searched: dict[Path | None, tuple[float, list[str]]] = {}
        self._stamps: dict[str, object] = {}

    def are_stale(self, project: Path | None) -> bool:
        """Quick enough to ask before each request."""
        searched_at, watched = self._searched.get(project, (-SEARCH_SECONDS, []))
        is_due = time.monotonic() - searched_at >= SEARCH_SECONDS
        return is_due or any(_stamp(path) != self._stamps.get(path) for path in watched)

    def refresh(self, project: Path | None) -> None:
        """Values are only added: one that has left its file may still be in force, or in the history."""
        env, self._env = self._env, {}
        for name, value in env.items():
            self._take(jsonio.utf8(name), jsonio.utf8(value), is_variable=True)
        top = {str(project): _stamp(str(project))} if project else {}
        files = [*self._home_files(), *(_project_files(project) if project else ())]
        for path in files:
            if (stamp := _stamp(path)) != self._stamps.get(path):
                self.read(Path(path))
                self._stamps[path] = stamp
        self._stamps |= top
        self._searched[project] = time.monotonic(), [*top, *files]

    def read(self, path: Path) -> None:
        from dotenv.parser import parse_stream

        text = text_of(path, MAX_FILE_BYTES)
        data = jsonio.utf8(text)
        if "env" in path.name or path.name == ".dev.vars":
            for binding in parse_stream(io.StringIO(text)):
                if binding.key and binding.value:
                    self._take(binding.key.encode(), binding.value.strip("“”‘’").encode(), is_variable=True)
                elif binding.error:
                    self._take_fields(binding.original.string.encode())
        elif path.name.endswith("token"):
            self._take(b"token", data.strip())
        elif path.name == ".pgpass":
            for password in _PGPASS.findall(data):
                self._take(b"password", password)
        else:
            self._take_fields(data)
        self._take_by_rule(data)

    def _home_files(self) -> Iterator[str]:
        for name in rules().files.home:
            found = self.home.glob(name) if "*" in name else [self.home / name]
            yield from (
                str(path) for path in found if not _matcher(*rules().files.templates).match(path.name)
            )

    def _take_fields(self, data: bytes) -> None:
        for name, value in _FIELD.findall(data):
            self._take(b"token" if name in (b"key", b"access", b"refresh") else name, value)

    def _take(self, name: bytes, value: bytes, *, is_variable: bool = False) -> None:
        variable = name.decode(errors="replace") if is_variable else None
        value = value.strip()
        self._take_by_rule(value, variable)
        if b"\n" in value or not value or values.is_stand_in(value) or values.is_location(value):
            return
        role = values.role_of(name)
        if role == "perhaps" and not values.is_strong(value):
            return
        if role and not values.is_distinctive(value):
            if role == "password" or values.is_short_password(value):
                self._vault.plain_passwords.add(value)
        elif role or (is_variable and _is_unnamed_token(name, value)):
            self._vault.learn([Secret(value, patterns.kind_of(value), variable)])

    def _take_by_rule(self, data: bytes, variable: str | None = None) -> None:
        if len(data) >= values.MIN_KNOWN_LENGTH:
            found = chain(
                patterns.tokens(data),
                private_keys.lines(data),
                patterns.places(data),
                patterns.assignments(data),
            )
            self._vault.learn([Secret(each.value, each.kind, variable) for each in found])


def _is_unnamed_token(name: bytes, value: bytes) -> bool:
    return bool(_TOKEN.fullmatch(value)) and values.is_random(value) and not _NOT_SECRET.search(name)


def text_of(path: Path, most_bytes: int) -> str:
    """Empty for what cannot be read, and for a pipe or a device, which might never end."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return ""
        with path.open("rb") as file:
            return file.read(most_bytes).decode("utf-8-sig", errors="replace")
    except (OSError, ValueError):
        return ""


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116 (several times quicker, and done for each file and request)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


@functools.cache
def _matcher(*globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


def _project_files(project: Path) -> Iterable[str]:
    """Breadth first, so that a huge tree loses only its deepest files."""
    files = rules().files
    wanted, template = _matcher(*files.project), _matcher(*files.templates)
    folders = [(str(project), 0)]
    for folder, depth in islice(folders, MAX_FOLDERS):
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        if wanted.match(entry.name) and not template.match(entry.name):
                            yield entry.path
                    elif (
                        depth < MAX_DEPTH and entry.name[0] != "." and entry.name not in files.skipped_folders
                    ):
                        folders.append((entry.path, depth + 1))
        except OSError:
            continue
