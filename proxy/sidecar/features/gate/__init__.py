"""The acceptance gate: when the model says that it has finished, its account is set against what it did.

effects.py and outcomes.py read one call and its result → reader.py adds them up as the facts of the task;
ending.py reads the closing message; treatment.py says which endings are judged and which may be sent back;
verdict.py weighs ending against facts, with check.py and, for Jev, evidence.py.
"""

from collections.abc import Iterable
from typing import Literal

import trio

from sidecar import jsonio
from sidecar.conversation import Call, Tool
from sidecar.display import both_ends
from sidecar.features.base import Answer, Exchange, Feature, Request
from sidecar.features.gate import treatment
from sidecar.features.gate.effects import effects_of
from sidecar.features.gate.ending import Ending, read_ending
from sidecar.features.gate.evidence import Account
from sidecar.features.gate.facts import Facts
from sidecar.features.gate.reader import NOT_ACCEPTED, facts_of
from sidecar.features.gate.verdict import Verdict, contradiction, weigh
from sidecar.prompts import without_private
from sidecar.services import jev

_FIELDS = ("target", "acceptance", "summary")
TOOL = Tool(
    "jev_acceptance_gate",
    "Optional: have your work judged against the goal (target), its criteria (acceptance, one a line) "
    "and the commands that you ran.",
    {
        "type": "object",
        "properties": {name: {"type": "string"} for name in _FIELDS},
        "required": list(_FIELDS),
    },
)


class Gate(Feature):
    name = "gate"
    serves = frozenset({TOOL.name})

    def tools(self, request: Request) -> Iterable[Tool]:
        return [TOOL] if self._has_jev(request) and not request.is_subagent else []

    def holds_closing_text(self, request: Request) -> bool:
        return self._is_on(request) and (request.wants_json or self.run.registration.require_accept)

    def replied(self, request: Request, exchange: Exchange) -> None:
        """An acceptance does not cover later work, which may be cut short and never come to the gate."""
        if self.run.verdict == "accepted" and exchange.reply:
            for effects in map(effects_of, exchange.reply.calls):
                if effects.changed or effects.acts or effects.delegates:
                    self._announce("unchecked")

    async def finish(self, request: Request) -> str | None:
        if not self._is_on(request):
            return None
        facts, ending = await trio.to_thread.run_sync(_read, request, request.turns[-1].text)
        check, needs_verdict = self.run.registration.check, self.run.registration.require_accept
        is_due = self._is_due(facts, ending)
        if treatment.hands_back(ending, has_check=bool(check)):
            if is_due:
                reason = "the model says that it is not done" if ending.admits_failure else "the model asks"
                request.audit("gate", status="skipped", accepted=False, confidence=0, reason=reason)
                self._announce("rejected" if ending.admits_failure else "unchecked")
            return None
        if not (is_due or facts.rejections or contradiction(request, facts, ending)):
            return None
        # Jev is spared an ending with a caveat or an offer, unless a program needs the verdict.
        is_plain = treatment.has_worked(facts, ending) and not (
            ending.asks or treatment.owns_up(facts, ending)
        )
        use_jev = self._has_jev(request) and (
            is_plain or (needs_verdict and not treatment.is_mere_talk(facts))
        )
        verdict = await weigh(request, facts, Account(ending), check=check, use_jev=use_jev)
        sends_back = bool(verdict.gaps) and treatment.may_send_back(facts, ending, verdict)
        is_rejected = verdict.gaps or (treatment.falls_short(facts, ending) and not check)
        self._announce("rejected" if is_rejected else "accepted" if verdict.is_proven else "unchecked")
        _audit(request, facts, ending, verdict, verdict=self.run.verdict, sent_back=sends_back)
        if verdict.gaps and not sends_back:
            self.run.notify(f"the gate did not pass: {both_ends(request.redact(verdict.reason), 200)}")
        return _objection(verdict) if sends_back else None

    def _is_due(self, facts: Facts, ending: Ending) -> bool:
        """A user who asks for a verdict gets one also on a task that changed nothing."""
        check, needs_verdict = self.run.registration.check, self.run.registration.require_accept
        if treatment.is_mere_talk(facts):
            return bool(check) and needs_verdict
        return treatment.has_worked(facts, ending) or bool(check) or needs_verdict

    async def serve(self, request: Request, call: Call) -> Answer:
        target, acceptance, summary = (_text(call.args.get(name)) for name in _FIELDS)
        if not (target and acceptance and summary):
            return Answer("target, acceptance and summary are all required.", is_error=True)
        facts, ending = await trio.to_thread.run_sync(_read, request, summary)
        account = Account(ending, target, acceptance)
        verdict = await weigh(request, facts, account, check=None, use_jev=self._has_jev(request))
        sends_back = bool(verdict.gaps) and facts.rejections < treatment.MAX_REJECTIONS
        _audit(request, facts, ending, verdict, sent_back=sends_back, tool=True)
        if sends_back:
            return Answer(_objection(verdict))
        result = {"accepted": not verdict.gaps, "confidence": verdict.confidence, "reason": verdict.reason}
        if verdict.gaps:
            result["next"] = "Do not ask again. Tell the user what is not done."
        return Answer(jsonio.dumps(result).decode())

    def _is_on(self, request: Request) -> bool:
        is_asked_for = bool(self.run.registration.check) or self.run.registration.require_accept
        return not request.is_subagent and (request.settings.gate == "on" or is_asked_for)

    def _has_jev(self, request: Request) -> bool:
        return request.settings.gate == "on" and jev.has_key(self.run.env)

    def _announce(self, verdict: Literal["accepted", "rejected", "unchecked"]) -> None:
        self.run.verdict = verdict
        self.run.on_change()


def _read(request: Request, closing: str) -> tuple[Facts, Ending]:
    return facts_of(request), read_ending(closing)


def _text(argument: object) -> str:
    return "\n".join(map(str, argument)) if isinstance(argument, list) else str(argument or "").strip()


def _objection(verdict: Verdict) -> str:
    gaps = "".join(f"\n- {gap}" for gap in verdict.gaps)
    return (
        f"{NOT_ACCEPTED} The acceptance gate set your account against what was run:{gaps}\n"
        "Keep working, and check again. If it cannot be done, tell the user plainly what is not done."
    )


def _audit(request: Request, facts: Facts, ending: Ending, verdict: Verdict, /, **more: object) -> None:
    request.audit(
        "gate",
        status=verdict.status,
        accepted=not verdict.gaps,
        confidence=verdict.confidence,
        reason=without_private(verdict.reason),
        judge=verdict.judge,
        task=both_ends(without_private("\n".join(facts.prompts)), 300),
        summary=both_ends(without_private(request.redact(ending.text)), 300),
        **more,
    )
