"""Reading TOML: the shipped policies, and the files that users type."""

import functools
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from sidecar.errors import SettingsError
from sidecar.paths import SHIPPED
from sidecar.textfile import read_text

POLICIES = SHIPPED / "policies"
MAX_TOML_BYTES = 1 << 20
_PASTED = {"\xa0": "its no-break spaces", "\u200b": "its zero-width spaces", "”": "its curly quotes"}


_held: dict[Path, str] = {}


def hold_shipped() -> None:
    """For a process that lives long: an upgrade may replace the files before it first needs them."""
    _held.update({path: read_text(path, MAX_TOML_BYTES) for path in POLICIES.rglob("*.toml")})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := _held.get(path) or read_text(path, MAX_TOML_BYTES))
    except tomllib.TOMLDecodeError as error:
        hints = (f"retype {name}" for pasted, name in _PASTED.items() if pasted in text)
        hint = next(hints, 'a line looks like key = "value"')
        raise SettingsError(f"{path}: not valid TOML: {error}; {hint}") from error
    except RecursionError as error:
        raise SettingsError(f"{path}: nested too deeply") from error


def read_typed[T](path: Path, shape: type[T]) -> T:
    try:
        return msgspec.convert(read_toml(path), shape)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{path}: {error}") from error


def load[T](name: str, shape: type[T]) -> T:
    """A shipped policy, such as `load("guard.toml", Rules)`, read once."""
    return _load(name, shape)  # type: ignore[arg-type, no-any-return]


@functools.cache
def _load(name: str, shape: type) -> Any:
    return read_typed(POLICIES / name, shape)
