"""The verdict on a command, a tool call or a path, in the mode in force. Nothing is asked or run."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from sidecar.actions import Action, Command, action_of, bare_name
from sidecar.conversation import Call
from sidecar.settings import Mode
from sidecar.syntax import only_reads
from sidecar.syntax.scripts import UNKNOWN
from sidecar.verdicts import marks, rules
from sidecar.verdicts.checks import Inspector
from sidecar.verdicts.programs import Line
from sidecar.verdicts.rules import Decision, Effect, Finding
from sidecar.verdicts.situation import Situation, absolute
from sidecar.verdicts.walk import Walk

SUDO_TOOL = "sudo_run"

_SELECTOR = re.compile(r":(?:raw|[\d,+-]+)$")  # omp's `file:10-20`


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision = "allow"
    rule: str = ""
    reason: str = ""
    better: str = ""
    folders: tuple[str, ...] = ()  # where the shell may be afterwards

    @property
    def message(self) -> str:
        return f"{self.reason} {self.better}".strip()


def judge_command(line: str, situation: Situation) -> Verdict:
    return judge_action(Action("shell", (Command(line),)), situation)


def judge_path(path: str | Path, access: Literal["read", "write"], situation: Situation) -> Verdict:
    paths = (str(path),)
    return judge_action(
        Action("read", reads=paths) if access == "read" else Action("write", writes=paths), situation
    )


def judge_call(call: Call, situation: Situation) -> Verdict:
    mode, name = situation.settings.mode, bare_name(call.name)
    action = action_of(call)
    is_denied = any(fnmatchcase(call.name, pattern) for pattern in situation.settings.deny)
    if is_denied and action.kind == "other" and mode != "off":
        return _decide([Finding("denied", call.name)], mode)
    if name != SUDO_TOOL:
        return judge_action(action, situation)
    # The person is shown each call of it, so it needs no second question.
    verdict = judge_action(action, situation, waived=("privilege",))
    return verdict if verdict.decision == "deny" else Verdict()


def judge_action(action: Action, situation: Situation, waived: tuple[str, ...] = ()) -> Verdict:
    mode = situation.settings.mode
    if mode == "off":
        return Verdict(folders=situation.folders)
    inspector = Inspector(situation)
    walk = Walk(situation, inspector)
    folders = list(situation.folders)
    for is_guess, commands in ((action.kind == "stdin", action.commands), (True, action.guesses)):
        for command in commands:
            starts = [_located(command.folder or ".", situation, folder) for folder in situation.folders]
            folders = walk.follow(Line(command.text, is_guess=is_guess), starts, dict(command.env))
    touched: list[tuple[Effect, tuple[str, ...]]]
    touched = [("read", action.reads), ("delete", action.deletes)]
    touched.append(("save" if action.kind == "write" else "change", action.writes))
    for effect, paths in touched:
        for path in {_SELECTOR.sub("", item) for listed in paths for item in (listed, *listed.split(";"))}:
            for folder in situation.folders:
                inspector.touch(effect, _located(path.removeprefix("@"), situation, folder))
    findings = [finding for finding in inspector.findings if finding.rule not in waived]
    if action.problem:
        findings.append(Finding("unreadable", action.problem))
    if mode in ("read-only", "ask", "auto-review") and not _changes_nothing(action):
        findings.append(Finding("read-only" if mode == "read-only" else "unapproved", ""))
    return _decide(findings, mode, tuple(folders))


def _located(path: str, situation: Situation, folder: str) -> str:
    """Agents expand `~` in a tool's arguments themselves."""
    path = re.sub(r"^(?:~|\$HOME)(?=/|$)", lambda _: situation.places.home, path.removeprefix("file://"))
    return folder if path == "." else absolute(path.replace(UNKNOWN, marks.UNKNOWN), folder)


def _changes_nothing(action: Action) -> bool:
    if action.kind == "stdin":
        return not any(command.text.strip("\x03") for command in action.commands)  # a poll, or Ctrl-C
    if action.kind in ("write", "edit") or action.writes or action.guesses or not action.is_complete:
        return False
    return all(only_reads(command.text) and not command.env for command in action.commands)


def _decide(findings: list[Finding], mode: Mode, folders: tuple[str, ...] = ()) -> Verdict:
    def decision(finding: Finding) -> Decision:
        rule = rules.rule(finding.rule)
        return rule.full_access if mode == "full-access" else "deny" if mode == "read-only" else rule.verdict

    worst = min(findings, key=lambda finding: ("deny", "ask", "allow").index(decision(finding)), default=None)
    if worst is None or decision(worst) == "allow":
        return Verdict(folders=folders)
    rule = rules.rule(worst.rule)
    subject = f": {marks.shown(worst.subject)}" if worst.subject else ""
    return Verdict(decision(worst), worst.rule, f"{rule.reason}{subject}.", rule.better, folders)
