"""Reading TOML: the shipped policies, and the files that users type."""

import functools
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from sidecar.errors import SettingsError
from sidecar.paths import SHIPPED

POLICIES = SHIPPED / "policies"
MAX_TOML_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TOML_BYTES or not path.is_file():
            raise SettingsError(f"{path}: must be an ordinary file of at most 1 MB")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f'{path}: not valid TOML: {error}; a line looks like key = "value"') from error
    except RecursionError as error:
        raise SettingsError(f"{path}: nested too deeply") from error
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error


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
