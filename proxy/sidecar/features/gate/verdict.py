"""Weighing the work: the user's check, then the plain facts, then Jev."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import trio

from sidecar.display import both_ends, without_terminal_codes
from sidecar.features.base import Request
from sidecar.features.gate.check import CannotRun, run_check
from sidecar.features.gate.ending import Claim, Ending
from sidecar.features.gate.evidence import Account, ask_jev
from sidecar.features.gate.facts import Check, Facts
from sidecar.features.gate.reader import facts_before
from sidecar.ledger import archive
from sidecar.services import jev
from sidecar.todos import Todos

CHECK_OUTPUT_CHARS = 4000
_ALL_TESTS = re.compile(
    r"\b(?:all (?:the )?tests|(?:whole|full|entire) (?:test )?suite) (?:\w+ )?(?:pass|green)", re.I
)


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Literal["passed", "rejected", "skipped", "jev_unavailable", "jev_error", "check_error"]
    judge: Literal["check", "facts", "jev"]
    reason: str
    confidence: float = 0
    gaps: list[str] = field(default_factory=list)
    is_proven: bool = False  # something positive speaks for the work: failing open does not


def rejection(judge: Literal["check", "facts", "jev"], gaps: list[str], confidence: float = 1) -> Verdict:
    return Verdict("rejected", judge, " ".join(gap.partition("\n")[0] for gap in gaps), confidence, gaps)


def contradiction(request: Request, facts: Facts, ending: Ending) -> Check | None:
    """The test run that belies a claim of success. It needs no key, so it rejects only the plain case."""
    if ending.is_in_doubt or ending.needs_answer:
        return None
    test = facts.last_test
    if ending.claim == Claim.TESTS_PASS:
        if facts.changes and not facts.checks and not facts.may_have_changed:
            test = facts_before(request, facts).last_test
        if test and test.outcome in ("failed", "did not run"):
            return test
        return facts.sidestepped_failure if _ALL_TESTS.search(ending.text) else None
    # With nothing changed, "done" may only end an inquiry into the failure.
    claims = ending.claim if facts.changes else ending.claim == Claim.WORKS and not facts.is_chat
    return test if claims and facts.tests_fail else None


async def weigh(
    request: Request, facts: Facts, account: Account, *, check: str | None, use_jev: bool
) -> Verdict:
    if check:
        try:
            result = await run_check(request.run, check)
        except CannotRun as error:
            request.run.notify(request.redact(str(error)))
            rest = await weigh(request, facts, account, check=None, use_jev=use_jev)
            return rest if rest.gaps else Verdict("check_error", "check", str(error))
        if result.outcome == "failed":
            return rejection("check", [await trio.to_thread.run_sync(_check_failure, request, result)])
        facts = replace(facts, checks=[*facts.checks, replace(result, changes_before=len(facts.changes))])
    verdict = await _ask_jev(request, facts, account) if use_jev else _without_jev(request, facts, check)
    if check and verdict.status == "jev_error":
        verdict = replace(verdict, is_proven=True)  # Jev fails open, and the user's own check has passed
    if request.settings.gate == "on" and (test := contradiction(request, facts, account.ending)):
        command = both_ends(request.redact(test.command), 200)
        run = (
            "last full test run" if test in facts.checks and test is not facts.last_test else "last test run"
        )
        gap = f"You report success, but the {run} {test.outcome}: `{command}`"
        return rejection("facts", [gap, *verdict.gaps])
    return verdict


async def _ask_jev(request: Request, facts: Facts, account: Account) -> Verdict:
    try:
        gaps, confidence = await ask_jev(request, facts, account)
    except jev.JevError as error:
        request.run.notify(f"the gate let an answer stand unchecked: {error}")
        return Verdict("jev_error", "jev", str(error))
    if gaps:
        return rejection("jev", gaps, confidence)
    return Verdict("passed", "jev", "every criterion is met", confidence, is_proven=True)


def _without_jev(request: Request, facts: Facts, check: str | None) -> Verdict:
    if check:
        return Verdict("passed", "check", f"`{check}` passed", 1, is_proven=True)
    test = facts.last_test
    is_proven = (
        test is not None
        and test.outcome == "passed"
        and test.changes_before == len(facts.changes)
        and not (facts.standing_failures or facts.weakened_tests)
        and not any(todo.is_open for todo in request.conversation.view(Todos).items)
    )
    reason = "the tests passed after the last change" if is_proven else "no result proves or belies the work"
    if jev.has_key(request.run.env):
        return Verdict("skipped", "facts", reason, is_proven=is_proven)
    return Verdict("jev_unavailable", "facts", reason, is_proven=is_proven)


def _check_failure(request: Request, result: Check) -> str:
    whole = request.redact(without_terminal_codes(result.output)).strip()
    output = both_ends(whole, CHECK_OUTPUT_CHARS)
    if output != whole and archive.RECALL in request.conversation.offered:
        archive_id = archive.put(request.run.ledger, request.conversation.id, whole)
        output += f"\n[The rest: {archive.pointer(archive_id)}]"
    how = "ran out of time" if result.exit_code is None else f"failed with exit code {result.exit_code}"
    return f"The user's check `{result.command}` {how}.\n{output}".strip()
