"""Settings, lowest first: defaults, config.toml, the repository's .sidecar.toml, SIDECAR_<KEY>, flags."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from sidecar import paths
from sidecar.errors import SettingsError
from sidecar.policy import read_toml

Switch = Literal["on", "off"]
Mode = Literal["guard", "read-only", "ask", "auto-review", "full-access", "off"]
Dollars = float | Literal["off"]
REPOSITORY_FILE = ".sidecar.toml"
USUAL_PROTECTED = "(the usual files)"  # in `protected`: those that every mode but `guard` protects
MODES_BY_STRICTNESS = ("off", "full-access", "guard", "auto-review", "ask", "read-only")


class Settings(msgspec.Struct, frozen=True):
    caveman: Literal[
        "off", "lite", "full", "ultra", "micro", "wenyan-lite", "wenyan-full", "wenyan-ultra"
    ] = "off"
    ponytail: Literal["off", "lite", "full", "ultra"] = "off"
    variant: str = "off"
    rtk: Switch = "on"
    shrink: Switch = "on"
    savings: Literal["safe", "max"] = "safe"
    secrets: Switch = "on"
    gate: Switch = "on"
    loops: Switch = "on"
    undo: Switch = "on"
    scratch: Switch = "on"
    memory: Literal["engram", "local", "off"] = "engram"
    title: Literal["prompt", "model", "off"] = "prompt"
    mode: Mode = "guard"
    effort: Literal["off", "none", "minimal", "low", "medium", "high", "xhigh", "auto"] = "off"
    route: Switch = "on"
    skills: Switch = "off"
    toolbox: Switch = "off"
    confine: Switch = "off"

    budget: Dollars = "off"
    daily_budget: Dollars = "off"
    otlp: str = "off"
    cache_ttl: Literal["auto", "off", "1h"] = "auto"
    icons: Literal["ascii", "unicode", "nerd", "off"] = "ascii"
    hotkey: str = "ctrl-\\"
    theme: Literal["dark", "light"] = "dark"
    check: str = ""
    browser: str = ""
    vision_model: str = ""
    port: int = 7439
    archive_mb: int = 500
    archive_days: int = 30
    undo_mb: int = 1000

    hosts: tuple[str, ...] = ()
    pass_through: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    secret_patterns: tuple[str, ...] = ()
    allow_secrets: tuple[str, ...] = ()
    allow_secret_patterns: tuple[str, ...] = ()
    skill_folders: tuple[str, ...] = ()


class Loaded(NamedTuple):
    settings: Settings
    sources: dict[str, str]  # for each key that is not at its default: the file or variable that set it
    ignored: list[str]  # a line for each thing that the repository may not set


TYPES: dict[str, Any] = Settings.__annotations__
_REPOSITORY_LISTS = ("deny", "protected", "secret_patterns")
_LIMITS = {"port": (1, 65535)}
_RETIRED = ("compact", "compact_percent", "compact_idle_minutes")
_HOTKEY = re.compile(r"off|ctrl-[a-gk-ln-z\\\]^_]|alt-[a-z0-9]|f([1-9]|1[0-2])")
_DOLLARS = re.compile(r"(?:US)?\$?\s?(\d*\.?\d+(?:e-\d+)?)\s?(?:\$|USD)?", re.IGNORECASE)
_ALIASES = {
    "off": ("0", "false", "no", "stop", "quit"),
    "on": ("1", "true", "yes"),
    "lite": ("1",),
    "full": ("2",),
    "ultra": ("3",),
    "minimal": ("min",),
    "medium": ("med",),
    "xhigh": ("max",),
}


def choices(key: str) -> tuple[str, ...]:
    """The legal values of a key; empty where it takes free text, a number or a list."""
    return get_args(TYPES[key]) if get_origin(TYPES[key]) is Literal else ()


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(word, list(known), n=1))


def _spelled(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def parse_key(typed: str) -> str:
    key = _spelled(typed)
    if key in _RETIRED:
        raise SettingsError(f"{key} is gone: set savings to max for summaries, or to safe for none")
    if key not in TYPES:
        raise SettingsError(f"unknown setting {typed!r}{suggestion(key, TYPES)}")
    return key


def parse_value(key: str, typed: object) -> Any:
    """A value as it was typed in a file, a variable or a command, in the type that the key has."""
    if get_origin(TYPES[key]) is tuple:
        return _parse_list(key, typed)
    if isinstance(typed, list | dict):
        raise SettingsError(f"{key} takes one value, not a list or a table")
    text = str(typed).strip()
    if TYPES[key] is int:
        least, most = _LIMITS.get(key, (1, 10**9))
        if not (text.isdecimal() and len(text) < 11 and least <= int(text) <= most):
            raise SettingsError(f"{key} must be a whole number from {least} to {most}, not {text!r}")
        return int(text)
    if TYPES[key] is Dollars:
        return _parse_dollars(key, text)
    if TYPES[key] is str:
        text = "off" if text.lower() in ("off", *_ALIASES["off"]) else text
        return _parse_hotkey(text) if key == "hotkey" else _parse_otlp(text) if key == "otlp" else text
    word = text.lower().replace("_", "-")
    for choice in choices(key):
        if word == choice or word in _ALIASES.get(choice, ()):
            return choice
    raise SettingsError(f"{key} cannot be {text!r}: choose from {', '.join(choices(key))}")


def _parse_dollars(key: str, text: str) -> Dollars:
    if text.lower() in ("off", "false", "no"):  # not 0, which could as well mean that nothing may be spent
        return "off"
    if (amount := _DOLLARS.fullmatch(text)) and 0 < float(amount[1]) <= 10**9:
        return float(amount[1])
    raise SettingsError(f"{key} must be dollars above zero, such as 5 or 0.50, or off; not {text!r}")


def _parse_otlp(text: str) -> str:
    if text.lower() in ("on", *_ALIASES["on"]):
        return "on"
    if text != "off" and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text):
        raise SettingsError(f"otlp must be on, off or a URL such as http://localhost:4318, not {text!r}")
    return re.sub(r"/(v1/(traces|metrics)/?)?$", "", text)


def _parse_list(key: str, typed: object) -> tuple[str, ...]:
    is_pattern = key.endswith("patterns")
    if isinstance(typed, str):
        typed = [typed] if is_pattern else typed.split(",")
    if not isinstance(typed, list | tuple) or not all(isinstance(item, str) for item in typed):
        raise SettingsError(f'{key} must be a list of strings, such as ["a", "b"]')
    items = tuple(item.strip() for item in typed if item.strip() not in ("", "off"))
    for pattern in items if is_pattern else ():
        _check_pattern(key, pattern)
    return items


def _check_pattern(key: str, pattern: str) -> None:
    import re2  # a repository can set patterns, so they must run in linear time

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise SettingsError(f"{key}: {pattern!r} is not an RE2 regular expression: {cause}") from error


def _parse_hotkey(text: str) -> str:
    key = text.lower().replace("+", "-").replace(" ", "")
    if not _HOTKEY.fullmatch(key):
        raise SettingsError(f"hotkey cannot be {text!r}: use ctrl-KEY, alt-KEY, f1 to f12, or off")
    return key


def _upgraded(typed: Mapping[str, object]) -> dict[str, object]:
    """`savings` took the place of the settings for compaction, and outranks them."""
    current = {name: value for name, value in typed.items() if _spelled(name) not in _RETIRED}
    compact = next((value for name, value in typed.items() if _spelled(name) == "compact"), "off")
    wants_max = str(compact).strip().lower() in ("on", *_ALIASES["on"])
    return {"savings": "max"} | current if wants_max and "savings" not in map(_spelled, current) else current


def _parse_all(source: str, typed: Mapping[str, object]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    try:
        for name, value in _upgraded(typed).items():
            key = parse_key(name)
            if key in values:
                raise SettingsError(f"{key} is set twice")
            values[key] = parse_value(key, value)
    except SettingsError as error:
        raise SettingsError(f"{source}: {error}") from None
    return values


def read(path: Path, unknown: list[str] | None = None) -> dict[str, Any]:
    """With `unknown`, a key that we lack gets a line there: a colleague may have a newer version."""
    typed = read_toml(path) if path.exists() else {}
    for name in list(typed):
        try:
            parse_key(name)
        except SettingsError as error:
            if unknown is not None:
                unknown.append(f"{path.name}: {error} (ignored; it may need a newer sidecar)")
                del typed[name]
    return _parse_all(str(path), typed)


def load(env: Mapping[str, str], project: Path | None, flags: Mapping[str, str] | None = None) -> Loaded:
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    ignored: list[str] = []
    additions: dict[str, tuple[str, ...]] = {}

    def take(source: str, found: dict[str, Any]) -> None:
        values.update(found)
        sources.update(dict.fromkeys(found, source))

    take(str(paths.config_file()), read(paths.config_file()))
    strictness = MODES_BY_STRICTNESS.index
    own_mode = values.get("mode")
    for key, value in (read(project / REPOSITORY_FILE, ignored) if project else {}).items():
        if key in _REPOSITORY_LISTS:
            additions[key] = value
        elif key == "mode" and strictness(value) >= strictness(values.get(key, Settings().mode)):
            # A reviewer spends money and may approve, so only the user can choose one.
            take(REPOSITORY_FILE, {key: "ask" if value == "auto-review" != values.get(key) else value})
        elif key != "check":  # which waits for the user's trust: see project_check.py
            ignored.append(f"{REPOSITORY_FILE}: {key} is ignored, as a repository can only tighten")
    for key in (*_RETIRED, *TYPES):
        if env.get(variable := f"SIDECAR_{key.upper()}", "").strip():
            take(variable, _parse_all(variable, {key: env[variable]}))
    take("this run", _parse_all("this run", flags or {}))
    if (own_mode, values.get("mode"), sources.get("mode")) == ("full-access", "guard", REPOSITORY_FILE):
        additions["protected"] = (*additions.get("protected", ()), USUAL_PROTECTED)
    for key, added in additions.items():
        values[key] = values.get(key, ()) + added
        sources.setdefault(key, REPOSITORY_FILE)
    return Loaded(Settings(**values), sources, ignored)


def save(key: str, value: object) -> None:
    """Write one parsed value to config.toml, keeping the user's comments and order."""
    import tomlkit

    path = paths.config_file().resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            read_toml(path)  # for its clear errors
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
        spelling = next((name for name in document if name.lower().replace("-", "_") == key), key)
        document[spelling] = list(value) if isinstance(value, tuple) else value
        paths.write_private(path, tomlkit.dumps(document).encode())
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from error
