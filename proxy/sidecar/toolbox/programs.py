"""Finding and running the programs that tools are built on."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sidecar.settings import Settings
from sidecar.toolbox.base import ToolError

if TYPE_CHECKING:
    from sidecar.toolbox.workspace import Workspace

_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "brave-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "obscura",
)


def find(env: Mapping[str, str], *names: str) -> str | None:
    """The first of these on the user's PATH, or among the programs installed with the sidecar."""
    folders = [*env.get("PATH", os.defpath).split(os.pathsep), sysconfig.get_path("scripts")]
    path = os.pathsep.join(folder for folder in folders if folder.startswith("/"))  # never the repository's
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def find_browser(env: Mapping[str, str], settings: Settings) -> str | None:
    chosen = settings.browser or env.get("OBSCURA_PATH") or env.get("CHROME_PATH")
    return find(env, str(Path(chosen).expanduser())) if chosen else find(env, *_BROWSERS)


def run(
    workspace: "Workspace",
    name: str,
    arguments: Sequence[str],
    *,
    seconds: float,
    stdin: bytes = b"",
    stdout: IO[bytes] | int = subprocess.PIPE,
) -> subprocess.CompletedProcess[bytes]:
    program = find(workspace.env, name)
    if program is None:
        raise ToolError(f"{name} is not on PATH")
    try:
        return subprocess.run(
            [program, *arguments],
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=workspace.folder,
            env=workspace.env,
            timeout=seconds,
            start_new_session=True,  # so that it cannot prompt on the agent's terminal
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"stopped after {seconds:.0f} s; ask for less at a time") from None
