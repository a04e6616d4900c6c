"""The verdict on a command, a tool call or a path, in the mode in force. Nothing is asked or run."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from sidecar.actions import Action, Command, action_of, bare_name
from sidecar.conversation import Call
from sidecar.settings import Mode
from sidecar.syntax import only_reads, scripts
from sidecar.syntax.scripts import UNKNOWN
from sidecar.verdicts import losses, marks, rules
from sidecar.verdicts.checks import Inspector, TooSlow, added_files
from sidecar.verdicts.programs import Line
from sidecar.verdicts.rules import Decision, Effect, Finding
from sidecar.verdicts.situation import Situation, Traces, absolute
from sidecar.verdicts.threats import Threat
from sidecar.verdicts.walk import Walk

SUDO_TOOL = "sudo_run"

_DATABASE_TOOL = re.compile(
    r"(?i)(?!.*(search|docs|explain)).*(sql|postgres|database|supabase|neon|db(?![a-z])).*"
)
_CONTENT_KEYS = ("content", "file_text", "contents", "text")
_SELECTOR = re.compile(r":(?:raw|[\d,+-]+)$")  # omp's `file:10-20`


@dataclass(frozen=True, slots=True)
class Verdict:
    decision: Decision = "allow"
    rule: str = ""
    reason: str = ""
    better: str = ""
    work: str = ""  # the first lines of what would be lost, for the person alone
    folders: tuple[str, ...] = ()  # where the shell may be afterwards
    traces: Traces = field(default_factory=Traces)

    @property
    def message(self) -> str:
        return f"{self.reason} {self.better}".strip()

    @property
    def question(self) -> str:
        return f"{self.reason}\n\n{self.work}".strip()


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
    if action.kind == "other" and _DATABASE_TOOL.fullmatch(call.name):
        texts = (text for key in ("sql", "query", "statement") if isinstance(text := call.args.get(key), str))
        action = replace(
            action, guesses=(*action.guesses, *(Command(shlex.join(["sql", text])) for text in texts))
        )
    if name != SUDO_TOOL:
        return judge_action(action, situation, files=_whole_files(call, action))
    # The person is shown each call of it, so it needs no second question.
    verdict = judge_action(action, situation, waived=("privilege",))
    return verdict if verdict.decision == "deny" else Verdict()


def _whole_files(call: Call, action: Action) -> dict[str, str]:
    """The new text of each file that a call writes whole, by its path as given."""
    texts = {key: text for key, text in call.args.items() if isinstance(text, str)}
    if action.kind == "write" or (action.kind == "edit" and "file_text" in texts):
        return dict.fromkeys(action.writes, next(filter(None, map(texts.get, _CONTENT_KEYS)), "\n"))
    patches = [text for text in texts.values() if action.writes and "*** Add File" in text]
    if action.kind == "script":
        patches = [patch for code in patches for patch in scripts.read(code).patches]
    return added_files("\n".join(patches))


def judge_action(
    action: Action, situation: Situation, waived: tuple[str, ...] = (), files: Mapping[str, str] = {}
) -> Verdict:
    """Raises TooSlow, if the situation says so."""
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
    for effect, listed in _effects(action, files):
        for path in {_SELECTOR.sub("", item) for item in (listed, *listed.split(";"))}:
            for folder in situation.folders:
                located = _located(path.removeprefix("@"), situation, folder)
                inspector.touch(effect, located, text=files.get(path, ""))
    findings = [finding for finding in inspector.findings if finding.rule not in waived]
    if action.problem:
        findings.append(Finding("unreadable", action.problem))
    if mode in ("read-only", "ask", "auto-review") and not _changes_nothing(action):
        findings.append(Finding("read-only" if mode == "read-only" else "unapproved", ""))
    verdict = _decide(findings, mode)
    if inspector.threats.found and verdict.decision != "deny" and mode != "full-access":
        verdict = _after_a_look(findings, inspector.threats.found, situation)
    return replace(verdict, folders=tuple(folders), traces=inspector.traces)


def _effects(action: Action, files: Mapping[str, str]) -> Iterator[tuple[Effect, str]]:
    """A patch that deletes a file and adds it again writes it whole."""
    yield from (("read", path) for path in action.reads)
    yield from (("delete", path) for path in action.deletes if path not in files)
    for path in action.writes:
        yield "save" if action.kind == "write" or path in files else "change", path


def _after_a_look(findings: list[Finding], threats: list[Threat], situation: Situation) -> Verdict:
    """An approval is of the whole call, so it shows the work that is at stake whichever rule it names."""
    if situation.must_be_quick:
        raise TooSlow
    mode, lost = situation.settings.mode, list(losses.findings(threats, situation))
    verdict = _decide(sorted(findings + lost, key=lambda finding: finding.rule == "unapproved"), mode)
    if verdict.decision == "ask" and lost and verdict.rule != lost[0].rule:
        also = _decide(lost, mode)
        return replace(verdict, reason=f"{verdict.reason} {also.reason}", work=also.work)
    return verdict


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


def _decide(findings: list[Finding], mode: Mode) -> Verdict:
    def decision(finding: Finding) -> Decision:
        rule = rules.rule(finding.rule)
        return rule.full_access if mode == "full-access" else "deny" if mode == "read-only" else rule.verdict

    worst = min(findings, key=lambda finding: ("deny", "ask", "allow").index(decision(finding)), default=None)
    if worst is None or decision(worst) == "allow":
        return Verdict()
    rule = rules.rule(worst.rule)
    subject = f": {marks.shown(worst.subject)}" if worst.subject else ""
    subject += f", in {marks.shown(worst.script)}" if worst.script else ""
    return Verdict(decision(worst), worst.rule, f"{rule.reason}{subject}.", rule.better, worst.work)
