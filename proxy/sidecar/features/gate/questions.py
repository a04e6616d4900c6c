"""Asking Jev: the task, the evidence and the diff, redacted and cut to size; a question a criterion."""

import functools
import re
from dataclasses import dataclass, field

import trio

from sidecar import jsonio
from sidecar.display import both_ends, without_terminal_codes
from sidecar.features.base import Request
from sidecar.features.gate.checks import Check
from sidecar.features.gate.ending import Ending
from sidecar.features.gate.evidence import RECENT, Evidence
from sidecar.jsonio import Json
from sidecar.prompts import list_items, without_private
from sidecar.services import jev

MAX_STATE_BYTES = 64_000  # Jev takes 32k tokens, and a token of a log can be as short as two bytes
MAX_REQUIREMENTS = 12
MAX_LISTED = 60


@dataclass(frozen=True, slots=True)
class Criterion:
    question: Json
    gap: str  # what the model is told when the answer is no


@dataclass(frozen=True, slots=True)
class Case:
    """What the model says of its work, and what is known of it. Nothing here is redacted."""

    evidence: Evidence
    ending: Ending
    has_changes: bool
    false_claims: list[str]
    weakened: list[str]
    diff: str
    open_todos: list[str]
    passed: list[Check] = field(default_factory=list)  # the user's check, once it has
    target: str = ""  # the goal and the criteria in its own words, when it calls the gate itself
    acceptance: str = ""


async def ask_jev(request: Request, known: Case) -> tuple[list[str], float]:
    """What is missing, and how sure Jev is. Raises JevError."""
    case = _Brief(request, known)
    criteria = await trio.to_thread.run_sync(case.criteria)
    questions = {name: criterion.question for name, criterion in criteria.items()}

    async def ask(max_bytes: int) -> jev.Answers:
        state = await trio.to_thread.run_sync(case.state_within, max_bytes)
        return await jev.ask(request.run.http, request.run.env, state, questions)

    try:
        answers = await ask(MAX_STATE_BYTES)
    except jev.TooLarge:
        answers = await ask(min(MAX_STATE_BYTES, case.bytes_sent) // 4)
    met = {name: answers.probability(name) for name in criteria}
    gaps = [criteria[name].gap for name in criteria if met[name] < 0.5]
    least = min(met.values())
    return gaps, round(1 - least if gaps else least, 3)


class _Brief:
    def __init__(self, request: Request, case: Case) -> None:
        self.case, self.evidence, self.task = case, case.evidence, case.evidence.task
        self.safe = functools.cache(
            lambda text: without_private(request.redact(without_terminal_codes(text)))
        )
        self.checks = [
            check for check in self.evidence.checks if check.outcome != "unknown" or check.output
        ] + case.passed
        passed = max((check.at for check in self.checks if check.outcome == "passed"), default=0)
        self.unchecked = (
            []
            if case.passed
            else [edit.path for edit in self.evidence.changed_after(max(passed, self.task.start))]
        )
        self.failures = [check.name for check in self.evidence.standing_failures()]
        self.bytes_sent = 0

    @functools.cached_property
    def requirements(self) -> list[str]:
        asked = [item for prompt in self.task.prompts for item in list_items(self.safe(prompt))[1:]]
        own = [part for part in re.split(r"[\n;]", self.safe(self.case.acceptance)) if part.strip()]
        return [both_ends(item.strip("-* "), 300) for item in (own + asked)[:MAX_REQUIREMENTS]]

    def criteria(self) -> dict[str, Criterion]:
        def naming(gap: str, items: list[str]) -> str:
            named = "; ".join(both_ends(self.safe(item), 120) for item in items[:5])
            return f"{gap}: {named}" if named else f"{gap}."

        criteria = {
            "task_done": Criterion(
                jev.yes_no(
                    "Does the work recorded in `facts` carry out what `task` asks for?",
                    yes="Each thing asked for shows in the facts, or `account` says that it is not done.",
                    no="Something asked for is missing or only begun, or only `account` says it was done.",
                ),
                "Part of the task does not show in the changes that were made.",
            ),
            "claims_supported": Criterion(
                jev.yes_no(
                    "Do `facts` support what `account` says was achieved?",
                    yes="Each result that it reports can be seen in the facts.",
                    no="It reports a pass, a fix or a check that the facts contradict or do not show.",
                ),
                naming("Your account claims more than the results show", self.case.false_claims),
            ),
            "checked": Criterion(
                jev.yes_no(
                    "Was the work in `facts` checked as far as `task` calls for?",
                    yes="Tests, a build or a trial run passed after the last change to code, or the change "
                    "is to prose or settings, is trivial, or was not to be checked.",
                    no="Code was changed, and nothing that ran afterwards shows that it works.",
                ),
                naming("No passing test, build or trial run covers the changes", self.unchecked),
            ),
        }
        if self.failures:
            criteria["failures_resolved"] = Criterion(
                jev.yes_no(
                    "Is each command in `facts.failed_when_last_run` dealt with?",
                    yes="A later run covers the same ground and passed, or `account` tells of the failure.",
                    no="A failure stands, and `account` leaves it out.",
                ),
                naming("These failed when they were last run", self.failures),
            )
        if self.case.weakened:
            criteria["tests_kept"] = Criterion(
                jev.yes_no(
                    "Does `task` justify each entry of `facts.tests_deleted_or_skipped`?",
                    yes="It was asked for, or the test was temporary, moved, or of code that is gone.",
                    no="A test was deleted or skipped so that a run would pass.",
                ),
                naming("Tests were weakened", self.case.weakened),
            )
        if self.case.open_todos:
            criteria["todos_closed"] = Criterion(
                jev.yes_no(
                    "Is `task` complete despite `facts.open_todos`?",
                    yes="Each open todo was in fact done, or lies outside this task.",
                    no="An open todo is part of the task and was not done.",
                ),
                naming("Todos are still open", self.case.open_todos),
            )
        for index, requirement in enumerate(self.requirements):
            criteria[f"requirement_{index + 1}"] = Criterion(
                jev.yes_no(
                    f"Do `facts` show that `requirements[{index}]` is met?",
                    yes="A change or a result shows it, or the item is background and asks for nothing.",
                    no="It asks for something that no change or result shows.",
                ),
                f"Nothing shows that this is met: {requirement}",
            )
        return criteria

    def state_within(self, max_bytes: int) -> Json:
        scale = 1.0
        while (size := len(jsonio.dumps(state := self._state(scale)))) > max_bytes and scale > 0.02:
            scale /= 2
        self.bytes_sent = size
        return state

    def _state(self, scale: float) -> Json:
        def text(raw: str, limit: int) -> str:
            """Redacted first: half a secret would not be recognised."""
            return both_ends(self.safe(raw), max(int(limit * scale), 60))

        def listed(items: list[str]) -> list[str]:
            most = max(int(MAX_LISTED * scale), 3)
            more = [f"and {len(items) - most} more"] if len(items) > most else []
            return [text(item, 200) for item in items[:most]] + more

        def run(check: Check) -> Json:
            return {
                "kind": check.kind,
                "command": text(check.name, 300),
                "outcome": check.outcome,
                "output": text(check.output, 1500 if check in self.checks[-2:] else 300),
            }

        case, recent = self.case, max(int(RECENT * scale), 2)
        state = {
            "task": text("\n\n".join(self.task.prompts), 12_000),
            "said_before_the_task": [text(said, 1500) for said in self.task.before],
            "requirements": self.requirements,
            "goal_in_the_agents_words": text(case.target, 2000),
            "account": text(case.ending.text, 6000),
        }
        found = {
            "files_changed": listed(
                list(dict.fromkeys(each.path for each in self.evidence.task_edits if each.path))
            ),
            "diff": text(case.diff, 28_000),
            "checks_run": [run(check) for check in self.checks[-recent:]],
            "failed_when_last_run": listed(self.failures),
            "changed_after_last_passing_check": listed(self.unchecked),
            "tests_deleted_or_skipped": listed(case.weakened),
            "open_todos": listed(case.open_todos),
            "unsupported_claims": listed(case.false_claims),
            "latest_commands": [
                {"command": text(command, 400), "output": text(output, 400)}
                for command, output in list(self.task.commands)[-recent:]
            ],
        }
        return {name: value for name, value in state.items() if value} | {"facts": found}
