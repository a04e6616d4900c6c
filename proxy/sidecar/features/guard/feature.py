"""The guard on the wire: a verdict for each call, and a reviewer's or the person's word where it asks."""

import hashlib
from dataclasses import replace

import trio

from sidecar import jsonio
from sidecar.actions import Action, action_of
from sidecar.conversation import Call
from sidecar.features.base import Feature, Request, Stop
from sidecar.features.guard import folders
from sidecar.features.guard.review import Case, Reviewer
from sidecar.run import Run
from sidecar.verdicts.situation import MAX_STEPS, Situation
from sidecar.verdicts.verdict import SUDO_TOOL, Verdict, judge_action, judge_call

_QUICK_BYTES = 4000
_QUICK_STEPS = 300
_COMMENTARY = ("i", "description", "justification", "timeout", "yield_time_ms")  # they change nothing it does


class Guard(Feature):
    name = "guard"
    fails_closed = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._reviewer = Reviewer()
        self._approved: set[str] = set()  # exact calls, for this run

    async def prepare(self, request: Request) -> None:
        folders.notice_reset(request)

    async def judge(self, request: Request, call: Call) -> Call | Stop:
        if request.settings.mode == "off":
            return call
        action, situation, verdict = await _judged_without_blocking(request, call)
        refusal = "" if verdict.decision == "deny" else None
        if verdict.decision == "ask":
            refusal = await self._refusal(request, _case(request, call, action, situation, verdict), verdict)
        if refusal is None:
            folders.remember(request, call, action, verdict.folders)
            return call
        self.run.tally["stopped"] += 1
        shown = request.redact(_shown(call, action))[:500]
        request.audit("stopped", rule=verdict.rule, tool=call.name, call=shown, reason=verdict.reason)
        better = verdict.better
        if verdict.rule == "privilege" and SUDO_TOOL in request.conversation.offered:
            better = f"If it needs root, call {SUDO_TOOL} with the command, less sudo, and a reason."
        parts = (
            f"Not run: stopped by the sidecar's guard ({verdict.rule}).",
            verdict.reason,
            refusal,
            better,
        )
        return Stop(" ".join(filter(None, parts)))

    async def _refusal(self, request: Request, case: Case, verdict: Verdict) -> str | None:
        """Why an `ask` was not granted; None if it was."""
        if case.identity in self._approved:
            return None
        if request.settings.mode == "auto-review":
            ruling = await self._reviewer.rule_on(request, case)
            if ruling.status in ("approved", "cached"):
                return None
            if ruling.status in ("denied", "circuit_blocked"):
                return f"The reviewer said no: {ruling.rationale}"
        if self.run.person is None:
            return "Nobody is there to approve it."
        request.audit("asking", action=case.call[:500])
        answer = await self.run.person.approve(case.call, request.redact(verdict.reason))
        request.audit("approval", answer=answer, rule=verdict.rule, call=case.call[:500])
        if answer == "run":
            self._approved.add(case.identity)
        return "The user did not approve it." if answer == "no" else None


async def _judged_without_blocking(request: Request, call: Call) -> tuple[Action, Situation, Verdict]:
    """Waking a thread costs more than most verdicts do."""
    if len(jsonio.dumps(call.args)) <= _QUICK_BYTES:
        action, situation, verdict = _judged(request, call, _QUICK_STEPS)
        if verdict.rule != "unreadable":
            return action, situation, verdict
    return await trio.to_thread.run_sync(_judged, request, call, MAX_STEPS)


def _judged(request: Request, call: Call, steps: int) -> tuple[Action, Situation, Verdict]:
    action = action_of(call)
    situation = replace(folders.situation_for(request, call, action), max_steps=steps)
    if action.kind != "stdin":
        return action, situation, judge_call(call, situation)
    action = folders.with_earlier_typing(request, call, action)
    return action, situation, judge_action(action, situation)


def _case(request: Request, call: Call, action: Action, situation: Situation, verdict: Verdict) -> Case:
    arguments = sorted((key, value) for key, value in call.args.items() if key not in _COMMENTARY)
    identity = hashlib.sha256(
        jsonio.dumps([call.name, arguments, situation.folders, verdict.reason])
    ).hexdigest()
    words = [word for command in action.commands[:1] for word in command.text.split(maxsplit=3)[:3]]
    family = " ".join([call.name, *words, *action.writes[:1], *action.reads[:1]])
    concern = None if verdict.rule == "unapproved" else request.redact(verdict.reason)
    return Case(identity, family, request.redact(_shown(call, action)), concern)


def _shown(call: Call, action: Action) -> str:
    if action.kind == "shell" and not any(command.folder or command.env for command in action.commands):
        return "\n".join(command.text for command in action.commands)
    return f"{call.name} {jsonio.dumps(call.args).decode()}"
