"""What protects an agent that is started here, and what does not, in plain words."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from sidecar import project_check
from sidecar.errors import StateError
from sidecar.ledger import refusals
from sidecar.ledger.store import Ledger
from sidecar.settings import Settings

_MODES = {
    "guard": "Commands that would lose work or data need your approval, and sudo is stopped.",
    "full-access": "Only the worst commands, and those that touch your keys, are stopped or asked about.",
    "ask": "Every call that changes something needs your approval.",
    "auto-review": "A model reviews every call that changes something, and asks you when in doubt.",
    "read-only": "The agent may read, and change nothing.",
}


def findings(current: Settings, project: Path | None) -> Iterator[tuple[bool, str]]:
    """Each after whether it is a protection."""

    def either(key: str, on: str, off: str, value: str = "on") -> tuple[bool, str]:
        is_on = getattr(current, key) != "off"
        return is_on, on if is_on else f"{off} (sidecar set {key} {value})"

    yield either("mode", _MODES.get(current.mode, ""), "Commands are not checked.", "guard")
    yield either("secrets", "Keys and passwords are hidden from the model.", "Secrets reach the model.")
    if project is None:
        yield False, "This folder is in no project, so changes made here cannot be undone."
    else:
        yield either(
            "undo", "`sidecar undo` takes back changes to this project.", "Changes cannot be undone."
        )
    yield either(
        "gate", "A claim of success that test runs contradict is sent back.", "False claims of success stand."
    )
    yield either("loops", "An agent that repeats itself is told, then paused.", "An agent may loop for ever.")
    caps = {"a run": current.budget, "a day": current.daily_budget}
    spend = " and ".join(f"${cap:g} {period}" for period, cap in caps.items() if not isinstance(cap, str))
    yield bool(spend), f"Spend is capped at {spend}." if spend else "Spend has no cap. (sidecar set budget 5)"
    yield either(
        "confine",
        "The kernel keeps the agent's writes inside the project.",
        "A program that the agent runs can write outside the project.",
    )
    if current.pass_through:
        yield (
            False,
            f"Requests to {', '.join(current.pass_through)} pass unchecked. (the pass_through setting)",
        )
    with contextlib.suppress(StateError):
        ledger, named = Ledger.default(), project_check.named(project) if project else ""
        if project and named and not project_check.is_trusted(ledger, project, named):
            yield (
                False,
                f"The project's check, `{named}`, does not run until you trust it. ({project_check.HOW})",
            )
            named = ""
        if (check := named or current.check) not in ("", "off") and current.gate == "on":
            yield True, f"`{check}` must pass before the agent may finish."
        for name, refused in refusals.in_force(ledger).items():
            until = time.strftime("%Y-%m-%d %H:%M", time.localtime(refused.until))
            yield False, f"{name} refuses {refusals.described(refused.off)}: off there until {until}."
