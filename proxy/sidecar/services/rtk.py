"""rtk, a program that runs a command and shortens its output: finding it, and what it may be given."""

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

_PROBE_SECONDS = 3


def rtk_variables(private_folder: str | Path) -> dict[str, str]:
    """For the environment of whatever runs rtk: no telemetry, and its stores in the private folder."""
    return {
        "RTK_DB_PATH": f"{private_folder}/rtk/history.db",
        "RTK_RECALL_DB": f"{private_folder}/rtk/recall.db",
        "RTK_TEE_DIR": f"{private_folder}/rtk/tee",
        "RTK_TELEMETRY_DISABLED": "1",
        "RTK_SUPPRESS_HOOK_WARNING": "1",
    }


def find_rtk(env: Mapping[str, str]) -> str | None:
    """The rtk on PATH, if it is the real one. The first call for a file blocks while it runs."""
    path = on_path(env)
    return path if path and _is_real(path, Path(path).stat().st_mtime_ns, env.get("PATH", "")) else None


def on_path(env: Mapping[str, str]) -> str | None:
    return shutil.which("rtk", path=env.get("PATH", ""))


@functools.cache
def _is_real(path: str, _changed_at: int, search_path: str) -> bool:
    """An unrelated program has the same name. An empty home keeps the user's deny rules out of the answer."""
    try:
        with tempfile.TemporaryDirectory() as home:
            answer = subprocess.run(
                [path, "rewrite", "git status"],
                env={"HOME": home, "PATH": search_path, **rtk_variables(home)},
                cwd=home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.returncode in (0, 3) and answer.stdout.strip() == b"rtk git status"
