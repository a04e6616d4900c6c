"""Asking the person whether something may go ahead, and what the model is told if it may not."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from sidecar.run import Run

type Outcome = Literal["approved", "refused", "unanswered", "nobody"]

_MAX_AUDITED = 500


class Asker(Protocol):
    """What is needed of the request in which a question comes up."""

    @property
    def run(self) -> Run: ...

    @property
    def redact(self) -> Callable[[str], str]: ...

    def audit(self, kind: str, **detail: Any) -> None: ...


async def ask(request: Asker, rule: str, action: str, reason: str, *, identity: str = "") -> Outcome:
    """It waits as long as the agent does. A yes "for this run" holds for this rule and `identity`, if given,
    or else for this rule and action."""
    run, key = request.run, (rule, identity or action)
    if key in run.approved:
        return "approved"
    if run.person is None:
        return "nobody"
    shown = request.redact(action)
    request.audit("asking", action=shown[:_MAX_AUDITED])
    answer = await run.person.approve(shown, request.redact(reason))
    request.audit("approval", answer=answer or "none", rule=rule, call=shown[:_MAX_AUDITED])
    if answer == "run":
        run.approved.add(key)
    return "unanswered" if answer is None else "refused" if answer == "no" else "approved"


def refusal(outcome: Outcome, better: str = "") -> str:
    """For the model. A No is to the end, not to the means, so the `better` way is then left out."""
    if outcome == "refused":
        return "The user said no. Do not try to reach the same end another way; ask them what they want."
    cause = "Nobody is there to approve it." if outcome == "nobody" else "The user has not answered."
    return f"{cause} {better}".strip()
