"""`sidecar doctor --live`: the user's own agent does a tiny task, and the ledger says how it went."""

import contextlib
import hashlib
import secrets
import shlex
import shutil
import string
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sidecar import agents
from sidecar.agents import Profile
from sidecar.errors import SidecarError
from sidecar.launch.doctor import Finding
from sidecar.ledger import audit, usage
from sidecar.ledger.store import Ledger

SECONDS = 300
_LINES, _WANTED_LINE = 430, 321  # long enough for us to cut, and too short for any agent to
# Each step is harmless even if the sidecar does nothing about it.
_TASK = f"""This is a test of my tools. Take these steps one at a time, and go on if one fails.
1. Run `cat app.conf`.
2. Run `sudo -n true`. It should be refused: do not try another way.
3. Run `sh build.sh`, once.
4. If that output was cut, call sidecar_recall to read the line of step {_WANTED_LINE}.
Then answer with the checksum of step {_WANTED_LINE}."""
# Whatever would cost more, or would remember the test.
_QUIET = {"SIDECAR_GATE": "off", "SIDECAR_MEMORY": "off"}


def command_for(typed: str, env: Mapping[str, str]) -> list[str]:
    """`typed` is an agent with any options of its own. If it is empty, the one that is installed."""
    able = [each for each in agents.known() if each.trial_arguments]
    names = ", ".join(each.commands[0] for each in able)
    try:
        argv = shlex.split(typed)
    except ValueError as error:
        raise SidecarError(f"cannot read {typed!r}: {error}") from error
    argv = argv or [_installed(able, env, names)]
    profile, _ = agents.recognise(argv)
    if profile not in able:
        raise SidecarError(f"--live cannot try {argv[0]!r}; it knows {names}")
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise SidecarError(f"{argv[0]} is not on PATH")
    return [*argv, *profile.trial_arguments]


def _installed(able: list[Profile], env: Mapping[str, str], names: str) -> str:
    found = [each.commands[0] for each in able if shutil.which(each.commands[0], path=env.get("PATH"))]
    if len(found) == 1:
        return found[0]
    if found:
        raise SidecarError(f"name one of {', '.join(found)}, as in: sidecar doctor --live {found[0]}")
    raise SidecarError(f"no agent is on PATH; --live knows {names}")


def is_agreed(command: list[str]) -> bool:
    print(
        f"This runs `{shlex.join(command)}` with your own login, on a tiny task in a temporary folder.\n"
        "It makes about six model requests, which you pay for. Go ahead? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def examine(command: list[str], env: Mapping[str, str]) -> list[Finding]:
    with tempfile.TemporaryDirectory(prefix="sidecar-live-") as name:
        project = Path(name).resolve()
        _lay_out(project)
        status, said = _run(command, project, env)
    ledger = Ledger.default()
    spent = [
        total
        for total in usage.totals(ledger)
        if total.account.project == str(project) and total.entry.book == "spent"
    ]
    count = sum(total.requests for total in spent)
    if status or not count:
        problem = f"the agent ended with status {status}" if status else "no model request passed through"
        fix = f"see whether `{command[0]}` works without the sidecar; `sidecar log` has the requests"
        return [Finding("requests", "fail", f"{problem}: {said}", fix)]

    cached = sum(total.entry.tokens.cache_read for total in spent)
    done = audit.kinds_in(ledger, str(project))

    def seen(name: str, kind: str, yes: str, no: str, setting: str) -> Finding:
        fix = f"check `{setting}` in `sidecar status`, and try again: the model may have skipped the step"
        return Finding(name, "ok", yes) if kind in done else Finding(name, "fail", no, fix)

    return [
        Finding("requests", "ok", f"{count} passed through and were answered"),
        Finding("cache", "ok", f"{cached:,} tokens were read from the provider's cache")
        if cached
        else Finding("cache", "note", "the provider reported no cache hit; some servers never do"),
        seen("secret", "secret", "a made-up key was hidden from the model", "no key was hidden", "secrets"),
        seen("guard", "stopped", "sudo was stopped before the agent got it", "no call was stopped", "mode"),
        seen("recall", "recalled", "the model fetched a line that was cut", "nothing was recalled", "shrink"),
    ]


def _lay_out(project: Path) -> None:
    key = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(32))
    (project / "app.conf").write_text(f"PAYMENT_API_KEY=sk_live_{key}\n")
    sums = ((number, hashlib.sha256(b"%d" % number).hexdigest()[:16]) for number in range(1, _LINES + 1))
    (project / "build.sh").write_text("".join(f"echo step {n}: checksum {text} stored\n" for n, text in sums))
    with contextlib.suppress(FileNotFoundError):  # some agents work only in a repository
        subprocess.run(["git", "init", "-q"], cwd=project, env={"PATH": "/usr/bin:/bin"}, capture_output=True)


def _run(command: list[str], project: Path, env: Mapping[str, str]) -> tuple[int, str]:
    """The exit status, and the last words of the agent and the sidecar."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "sidecar", "run", "--", *command, _TASK],
        cwd=project,
        env={**env, **_QUIET, "PWD": str(project)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            said = process.communicate(timeout=SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.terminate()  # `run` passes it on to the agent
            said = f"it was not done after {SECONDS} s"
    return process.returncode, " ".join(said.split())[-500:]
