"""rtk, a program that runs a command and shortens its output: finding it, and what it may be given."""

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from sidecar import policy, syntax

_PROBE_SECONDS = 3
_MAX_CHARS = 4000  # a longer line is not worth parsing on the event loop
_REDEFINES = ("exec", "eval", "alias", "hash", "unset")  # after these, a name or a stream may mean anything


class _Form(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    options: str = ""
    valued: str = ""
    needs: str = ""
    operands: tuple[int, int] = (0, 0)


def rewrite(line: str, prefix: str = "rtk") -> str | None:
    """The line with the prefix before each command that is safe; None if there is none."""
    try:
        commands = syntax.commands(line) if len(line) <= _MAX_CHARS else []
    except syntax.Unreadable:
        return None
    starts = [command.words[0].start for command in commands if _is_safe(command)]
    if not starts or any(map(_redefines, commands)):
        return None
    for start in sorted(starts, reverse=True):
        line = f"{line[:start]}{prefix} {line[start:]}"
    return line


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


def _is_safe(command: syntax.Command) -> bool:
    is_for_the_model = not (command.piped_in or command.piped_out or command.captured or command.deferred)
    if not is_for_the_model or command.redirects or not all(word.is_literal for word in command.words):
        return False
    argv = command.argv
    if argv[:2] == ["git", "-C"]:
        argv = ["git", *argv[3:]]
    forms = policy.load("rewrite.toml", dict[str, _Form])
    return any(
        _fits(form, argv[count:]) for count in (1, 2, 3) if (form := forms.get(" ".join(argv[:count])))
    )


def _fits(form: _Form, args: list[str]) -> bool:
    given = syntax.split(args, form.valued.split())
    allowed = f"{form.options} {form.valued}".split()
    least, most = form.operands
    return (
        all(option in allowed for option, _ in given.options)
        and (not form.needs or given.has(*form.needs.split()))
        and least <= len(given.operands) <= most
    )


def _redefines(command: syntax.Command) -> bool:
    words = (*command.assignments, *command.words)
    sets_variable = any(word.text.startswith(("PATH=", "RTK_")) for word in words)
    return sets_variable or command.deferred or any(name in _REDEFINES for name in command.argv[:1])
