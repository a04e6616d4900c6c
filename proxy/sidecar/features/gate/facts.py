"""What happened in the current task, by its calls and results and not by the model's account."""

import re
from collections import deque
from dataclasses import dataclass, field

from sidecar.features.gate import outcomes
from sidecar.features.gate.effects import Effects
from sidecar.features.gate.ending import is_chat
from sidecar.features.gate.outcomes import Outcome
from sidecar.features.gate.rules import Kind

RECENT = 12
_FILE_NAME = re.compile(r"\w\.[a-z]{2}")
_ANY_TEST = {"test", "tests", "spec"}  # in a path, these tell no test from another


@dataclass(slots=True, eq=False)
class Check:
    """One run of tests, a build or a linter. Its texts are not redacted."""

    kind: Kind
    command: str
    output: str
    outcome: Outcome = "unknown"
    exit_code: int | None = None
    sets_status: bool = False
    scope: tuple[str, ...] = ()
    changes_before: int = 0


@dataclass(slots=True)
class Facts:
    start: int  # of the task, in the conversation's turns
    prompts: list[str] = field(default_factory=list)
    rejections: int = 0
    changes: list[str] = field(default_factory=list)  # a path for each change, in order
    may_have_changed: bool = False
    delegated_after: int = -1  # how many checks had run when a subagent last worked
    checks: list[Check] = field(default_factory=list)
    weakened_tests: list[str] = field(default_factory=list)
    recent_edits: deque[Effects] = field(default_factory=lambda: deque(maxlen=RECENT))
    recent_commands: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=RECENT))

    def last(self, kind: Kind) -> Check | None:
        return next((check for check in reversed(self.checks) if check.kind == kind), None)

    @property
    def last_test(self) -> Check | None:
        """None also if a subagent has worked since: it may have run them again, out of our sight."""
        unseen = self.checks[max(self.delegated_after, 0) :]
        return next((check for check in reversed(unseen) if check.kind == "test"), None)

    @property
    def tests_fail(self) -> bool:
        return self.last_test is not None and self.last_test.outcome == "failed"

    @property
    def is_chat(self) -> bool:
        return bool(self.prompts) and is_chat(self.prompts[-1])

    @property
    def unchecked_changes(self) -> list[str]:
        passes = (check.changes_before for check in reversed(self.checks) if check.outcome == "passed")
        return list(dict.fromkeys(self.changes[next(passes, 0) :]))

    @property
    def standing_failures(self) -> list[Check]:
        """Failures that no later run has repeated, or covered and passed."""
        standing: dict[tuple[str, ...], Check] = {}
        passed: set[tuple[str, ...]] = set()
        for check in reversed(self.checks):
            scope = check.scope or (check.command,)
            if check.outcome == "passed":
                passed.add(scope)
            elif check.outcome == "failed" and not any(
                scope[:end] in passed for end in range(len(scope) + 1)
            ):
                standing.setdefault(scope, check)
        return list(standing.values())

    @property
    def sidestepped_failure(self) -> Check | None:
        """A wide run that failed, after which only other tests were run."""
        failure = next((check for check in self.standing_failures if check.kind == "test"), None)
        if failure is None or self.last_test is None:
            return None
        later = [
            check.scope for check in self.checks[self.checks.index(failure) + 1 :] if check.kind == "test"
        ]
        size, failed = len(failure.scope), outcomes.failure_lines(failure.output)
        if any(scope[:size] != failure.scope for scope in later) or not _FILE_NAME.search(failed):
            return None
        picked = {
            name for scope in later for name in re.findall(r"\w{4,}", " ".join(scope[size:]))
        } - _ANY_TEST
        return failure if picked and not any(name in failed for name in picked) else None
