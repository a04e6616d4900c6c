"""Named overlays: the user's own, in the config folder, and those that ship with the sidecar."""

from pathlib import Path

from sidecar import paths
from sidecar.errors import SettingsError
from sidecar.policy import POLICIES
from sidecar.textfile import read_text

MAX_VARIANT_BYTES = 64_000


def available() -> dict[str, Path]:
    """By name. The user's file wins over ours."""
    folders = (POLICIES / "overlays", paths.config_dir() / "overlays")
    return {file.stem.lower(): file for folder in folders for file in sorted(folder.glob("*.md"))}


def text_of(variant: str) -> str:
    """Raises SettingsError for a name that has no readable file."""
    files = available()
    if variant.startswith(("/", "~/")):
        file = Path(variant).expanduser()
    elif (name := variant.lower().removesuffix(".md")) in files:
        file = files[name]
    else:
        raise SettingsError(
            f"variant cannot be {variant!r}: choose from off, {', '.join(files)}, "
            f"or write {paths.config_dir() / 'overlays' / name}.md"
        )
    if not (text := read_text(file, MAX_VARIANT_BYTES).strip()):
        raise SettingsError(f"{file}: the overlay is empty")
    return text
