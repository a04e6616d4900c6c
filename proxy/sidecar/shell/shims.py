"""Stand-ins for sudo and its like, first on PATH, which stop a call hidden in a script or a Makefile."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from sidecar import paths
from sidecar.shell.seam import Seam, write_script

PROGRAMS = ("sudo", "doas", "su", "pkexec")
STOPPED = 126
_SHIM = """#!/bin/sh
{lets_through} && exec {program} "$@"
echo "sidecar: stopped {name}: an agent's commands may not gain privileges." \\
  "Use the sudo_run tool if you have it; otherwise ask the user to run this." >&2
{record}
exit {status}
"""
# Debian's /etc/profile sets PATH afresh. Bash reads this file after it, in a shell that is not interactive.
_BASH_ENV = """if shopt -q login_shell; then
  case :$PATH: in *:{folder}:*) ;; *) PATH={folder}:$PATH ;; esac
fi
"""


def install(seam: Seam, env: Mapping[str, str]) -> dict[str, str]:
    """For one run. Returns the variables to set."""
    folder, bash_env = seam.folder / "shims", seam.folder / "bash_env"
    _write(
        folder,
        env,
        lets_through=f"grep -qsx -e off -e person {quote(str(seam.mode))} {quote(str(seam.turn))}",
        record=f'{{ echo "${{0##*/}}" >>{quote(str(seam.stops))}; }} 2>/dev/null',
    )
    script = _BASH_ENV.format(folder=quote(str(folder)))
    if users_own := env.get("BASH_ENV"):
        script += f'if [ -e "{users_own}" ]; then . "{users_own}"; fi\n'  # bash expands that value too
    write_script(bash_env, script)
    return {"PATH": f"{folder}{os.pathsep}{env.get('PATH', os.defpath)}", "BASH_ENV": str(bash_env)}


def install_for_service() -> Path:
    """For the person's own shell, so these stop only a call that is known to come from an agent."""
    folder = paths.state_dir() / "shims"
    ask = f"{quote(sys.executable)} -P -m sidecar sh --may-escalate 2>/dev/null"
    _write(folder, os.environ, lets_through=f"{ask}; [ $? != {STOPPED} ]")
    return folder


def _write(folder: Path, env: Mapping[str, str], lets_through: str, record: str = "") -> None:
    """A program that is not installed gets no shim: scripts choose what to do by looking for it."""
    searched = [*os.get_exec_path(env), *os.defpath.split(os.pathsep)]
    path = os.pathsep.join(entry for entry in searched if Path(entry) != folder)
    for name in PROGRAMS:
        if program := shutil.which(name, path=path):
            fields = {"lets_through": lets_through, "record": record, "name": name, "status": STOPPED}
            write_script(folder / name, _SHIM.format(program=quote(program), **fields))
