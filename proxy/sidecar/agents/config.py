"""What an agent's own configuration says. It is only ever read, and as text: the formats are many."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sidecar import jsonio, paths
from sidecar.agents import VARIABLE, Profile, Restriction

MAX_CONFIG_BYTES = 4 << 20
_ROUTING = re.compile(r"(?i)(https?|all|no)_proxy|\w+_BASE_URL|\w+_CA_(CERTS|BUNDLE)|SSL_CERT_FILE")
_ASSIGNED_URL = re.compile(r"""(?<![\w-])([\w-]+)["']?\s*[:=]\s*["']?(https?://[^\s"',}]+)""")
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)


class AgentConfig:
    def __init__(
        self, profile: Profile, arguments: Sequence[str], env: Mapping[str, str], folder: Path | None
    ) -> None:
        self.profile = profile
        self._arguments = arguments
        self._env = env
        self._home = Path(env.get("HOME") or Path.home())
        self._folders: list[Path] = []
        if folder:
            top = paths.project_root(folder, self._home) or folder
            self._folders = [path for path in (folder, *folder.parents) if path.is_relative_to(top)]

    def servers(self, is_model_variable: Callable[[str], bool]) -> list[str]:
        """The model servers that it names, as URLs or as hosts."""
        key = self.profile.base_url_key
        dotenvs = map(_read, self._files(self.profile.variable_files))
        found = [url for name, url in _urls(dotenvs) if is_model_variable(name)]
        found += (
            url for name, url in _urls(self._texts) if is_model_variable(name) or (key and name.endswith(key))
        )
        found += self._option_values(self.profile.base_url_options)
        # A setting may stand for a variable of any name: "{env:NAME}", "${NAME}" or just "NAME".
        referred = re.findall(rf"{key}\W+(?:env:)?(\w+)", _joined(self._texts)) if key else []
        found += filter(None, map(self._env.get, referred))
        for name, port in self.profile.server_variables.items():
            if value := self._env.get(name, "").strip():
                value = value.replace("0.0.0.0", "127.0.0.1")  # written for the server, which reads it too
                found.append(value if re.search(r"://|:\d+/?$", value) else f"{value}:{port}")
        for pattern, addresses in self.profile.local_servers.items():
            if any(re.search(pattern, text or "") for text in [*self._arguments, *self._texts]):
                found += addresses
        return found

    def is_in_force(self, check: Restriction) -> bool:
        def given(pattern: str | None) -> bool:
            return bool(pattern and any(re.match(pattern, word) for word in self._arguments))

        def configured(pattern: str | None) -> bool:
            return bool(pattern and any(text is None or re.search(pattern, text) for text in self._texts))

        signs = given(check.if_argument) or configured(check.if_config) or any(self._files(check.if_files))
        return signs or (check.by_default and not given(check.unless_argument))

    def assigned_variables(self) -> dict[str, str]:
        """The routing variables that the user's own settings assign. A repository's may not be trusted."""
        found: dict[str, str] = {}
        if self.profile.pin_option and not any(self._option_values(self.profile.config_options)):
            outside = itertools.filterfalse(is_in_project, self.profile.config_files)
            for text in filter(None, map(_read, self._files(outside))):
                with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                    table = jsonio.loads(text)["env"]
                    found |= {name: str(value) for name, value in table.items() if _ROUTING.fullmatch(name)}
        return found

    @functools.cached_property
    def _texts(self) -> list[str | None]:
        """None stands for a file that cannot be read, and so may say anything."""
        options = list(self._option_values(self.profile.config_options))
        files = self._files([*self.profile.config_files, *map(glob.escape, options)])
        return [
            *map(_read, files),
            *options,
            *(self._env.get(name, "") for name in self.profile.config_variables),
        ]

    def _option_values(self, options: Sequence[str]) -> Iterator[str]:
        for word, following in itertools.pairwise([*self._arguments, ""]):
            option, equals, value = word.partition("=")
            if option in options:
                yield value if equals else following

    def _files(self, patterns: Iterable[str]) -> Iterator[Path]:
        for written in patterns:
            pattern = VARIABLE.sub(
                lambda found: glob.escape(self._env.get(found[1], "")) or found[2], written
            )
            if pattern.startswith("~/"):
                pattern = glob.escape(str(self._home)) + pattern[1:]
            for folder in [Path("/")] if pattern.startswith("/") else self._folders:
                found = (folder / name for name in sorted(glob.glob(pattern, root_dir=folder)))  # noqa: PTH207
                yield from filter(os.path.isfile, found)


def is_in_project(pattern: str) -> bool:
    return not pattern.startswith(("$", "~", "/"))


def _read(file: Path) -> str | None:
    try:
        if file.stat().st_size <= MAX_CONFIG_BYTES:
            return _COMMENT.sub("", file.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        pass
    return None


def _joined(texts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, texts)).replace("\\/", "/")


def _urls(texts: Iterable[str | None]) -> list[tuple[str, str]]:
    """Each name that is given a URL, with that URL."""
    text = _joined(texts)
    return _ASSIGNED_URL.findall(text) if "://" in text else []
