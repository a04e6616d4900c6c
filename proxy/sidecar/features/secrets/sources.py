"""Exact values: from the environment, the project's .env files and the usual credential files."""

import fnmatch
import functools
import io
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from sidecar import jsonio
from sidecar.features.secrets import patterns, values
from sidecar.features.secrets.finders import Finders
from sidecar.features.secrets.rules import rules
from sidecar.features.secrets.vault import Secret, Vault

MAX_FILE_BYTES = 1 << 20
MAX_FOLDERS = 500
MAX_DEPTH = 3
MIN_DUMMY_LENGTH = 20
SEARCH_SECONDS = 10.0  # how long the list of a project's deeper .env files is trusted
_NOT_SECRET = re.compile(
    rb"(?i)(?:^|_)(?:[gu]*id|sha\d*|md5|hash|checksum|digest|commit|version|fingerprint|public|publishable)(?:_|$)"
)
# No UUID, and no commit.
_TOKEN = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])[\w+/=-]{20,}|(?![0-9a-fA-F]{40}$)[^\W_]{20,}")
_DOCUMENT = re.compile(rb"^\s*[{[<]|-----|: ")
# `name = value`, `name: value` and `"name": "value"`, as INI, YAML, TOML and JSON have them.
_FIELD = re.compile(rb"""(?<![\w-])([\w-]{1,64})["']?[ \t]{0,64}[:=][ \t]{0,64}["']?([^\s"',]+)""")
_PGPASS = re.compile(rb"(?m)^(?:[^:\n]*:){4}([^\r\n]+)")


class Sources:
    def __init__(self, env: Mapping[str, str], vault: Vault) -> None:
        self._vault = vault
        self._finders = Finders()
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
                self._read(Path(path))
                self._stamps[path] = stamp
        self._stamps |= top
        self._searched[project] = time.monotonic(), [*top, *files]

    def texts(self) -> Iterator[str]:
        return (text_of(Path(path), MAX_FILE_BYTES) for path in list(self._stamps))

    def _read(self, path: Path) -> None:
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
        self._take_by_rule(value, variable)
        role = values.role_of(name)
        # A document in a variable has secrets in it, but is not one.
        is_document = b"\n" in value.strip() and (not role or _DOCUMENT.search(value))
        for line in () if is_document else filter(None, map(bytes.strip, value.splitlines())):
            if values.is_reference(line) or values.is_example(line) or values.is_public(line):
                continue
            secret = Secret(line, patterns.kind_of(line), variable)
            if _is_secret(role, line) if role else is_variable and _is_unnamed_token(name, line):
                self._vault.learn([secret])
            elif role == "password" and not values.is_dummy(line):
                self._vault.learn_plain(secret)

    def _take_by_rule(self, data: bytes, variable: str | None = None) -> None:
        found = self._finders(data)
        self._vault.learn(
            [Secret(each.value, each.kind, variable) for each in found if values.is_distinctive(each.value)]
        )


def _is_secret(role: values.Role, value: bytes) -> bool:
    """Whether the value of a credential's name can be hidden wherever it appears."""
    if role == "perhaps":
        return values.is_strong(value) and not values.is_dummy(value)
    if values.is_dummy(value):  # a weak password is still the user's own, but `sk-ant-dummy` is nobody's
        return values.is_contrived(value) or len(value) >= MIN_DUMMY_LENGTH
    if value.isdigit() and (role != "password" or len(value) < values.MIN_KNOWN_LENGTH):
        return values.is_distinctive(value)
    return values.is_distinctive(value) or values.is_short_password(value)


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
