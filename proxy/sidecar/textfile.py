"""Reading a text file that a person wrote."""

from pathlib import Path

from sidecar.errors import SettingsError


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes or not path.is_file():
            raise SettingsError(f"{path}: must be an ordinary file of at most {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
