"""sidecar keys: let agents in VS Code's and Cursor's terminal tell Shift+Enter and Ctrl+Enter from Enter."""

import argparse
import json
import re
import shutil
from pathlib import Path

import platformdirs

from sidecar import paths
from sidecar.display import printable
from sidecar.errors import SettingsError, SidecarError
from sidecar.jsonio import Json
from sidecar.textfile import read_text

EDITORS = {"code": "Code", "cursor": "Cursor"}  # and the names of their folders
SEQUENCES = {"shift+enter": "\x1b[13;2u", "ctrl+enter": "\x1b[13;5u", "alt+up": "\x1b[1;3A"}
MAX_BYTES = 4 << 20
_SEND = "workbench.action.terminal.sendSequence"
_STRING = r'("(?:[^"\\\n]|\\.)*")'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("editor", nargs="?", choices=list(EDITORS), help="by default, each that is installed")
    parser.add_argument(
        "--write", action="store_true", help="add them to keybindings.json; else only show them"
    )


def run(arguments: argparse.Namespace) -> int:
    folders = {editor: platformdirs.user_config_path(name) / "User" for editor, name in EDITORS.items()}
    chosen = [arguments.editor] if arguments.editor else [name for name in folders if folders[name].is_dir()]
    if not chosen:
        raise SidecarError(
            "found neither VS Code's nor Cursor's settings: name one, as in `sidecar keys code`"
        )
    for editor in chosen:
        _set_up((folders[editor] / "keybindings.json").resolve(), arguments.write)
    return 0


def _set_up(file: Path, should_write: bool) -> None:
    text = read_text(file, MAX_BYTES) if file.exists() else ""
    try:
        bindings = bindings_in(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file} is not a list of key bindings, so it is left alone: {error}") from error
    print(printable(str(file)))
    missing = []
    for key, sequence in SEQUENCES.items():
        wanted = {"key": key, "command": _SEND, "args": {"text": sequence}, "when": "terminalFocus"}
        own = [binding for binding in bindings if _binds_in_terminal(binding, key)]
        missing += [] if own else [wanted]
        state = "set already" if wanted in own else "left as you have bound it" if own else json.dumps(wanted)
        print(f"  {key}: {state}")
    if missing and should_write:
        _save(file, with_bindings(text, missing))
        print("Added.")
    elif missing:
        print("Nothing was changed. Add these with --write.")


def _binds_in_terminal(binding: Json, key: str) -> bool:
    is_removal = str(binding.get("command")).startswith("-")
    in_terminal = re.search(r"(?<!!)terminal", str(binding.get("when") or "terminal"))
    return str(binding.get("key")).strip().lower() == key and bool(in_terminal) and not is_removal


def _without_comments(text: str) -> str:
    """Of the same length, so that a place in it is a place in the text."""
    return re.sub(
        _STRING + r"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)", lambda m: m[1] or re.sub(r"\S", " ", m[0]), text
    )


def bindings_in(text: str) -> list[Json]:
    """The editors allow comments, and a comma after a last item."""
    strict = re.sub(_STRING + r"|,(?=\s*[\]}])", lambda m: m[1] or " ", _without_comments(text))
    bindings = json.loads(strict if strict.strip() else "[]")
    if not isinstance(bindings, list) or not all(isinstance(binding, dict) for binding in bindings):
        raise ValueError("it must be [{…}, {…}]")
    return bindings


def with_bindings(text: str, added: list[Json]) -> str:
    """All that the person wrote stays as it is."""
    text = text if _without_comments(text).strip() else f"{text}\n[\n]\n".lstrip("\n")
    bare = _without_comments(text)
    end = bare.rindex("]")
    last = len(bare[:end].rstrip())
    lines = ",\n".join(f"    {json.dumps(binding)}" for binding in added)
    comma = "," * (bare[last - 1] == "}")
    return f"{text[:last]}{comma}{text[last:end].rstrip()}\n{lines}\n{text[end:]}"


def _save(file: Path, text: str) -> None:
    if file.exists():
        shutil.copy2(file, file.with_name(f"{file.name}.before-sidecar"))
        text = text.replace("\n", "\r\n") if b"\r\n" in file.read_bytes() else text
    file.parent.mkdir(parents=True, exist_ok=True)
    paths.write_private(file, text.encode())
