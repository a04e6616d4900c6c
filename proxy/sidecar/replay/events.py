"""What the gate, the loop breaker, the guard and the secret filter would have done to a log.

They are the live features, fed the logged turns. They get no project, as today's disk says nothing of an
old log. The log goes on as it was written, whatever they would have said.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from sidecar import jsonio
from sidecar.conversation import Conversation
from sidecar.display import both_ends
from sidecar.features.base import Stop
from sidecar.features.gate import Gate
from sidecar.features.guard import Guard
from sidecar.features.loops import Loops
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.replay.log import Log, Step
from sidecar.replay.simulate import offline_request
from sidecar.run import Run
from sidecar.settings import Settings

type Kind = Literal["sent_back", "loop", "stopped", "secret"]


class Event(NamedTuple):
    at: float | None  # epoch seconds, where the log has them
    request: int  # which of the log's, from 1
    kind: Kind
    reason: str  # redacted
    about: str = ""  # the closing message or the call, redacted


async def events_of(log: Log, settings: Settings, nursery: trio.Nursery) -> list[Event]:
    with contextlib.closing(Ledger(None)) as ledger:
        run = Run(Registration(token="", env={}, agent=log.agent), ledger, nursery)
        return [event async for event in _played(log, run, settings)]


async def _played(log: Log, run: Run, settings: Settings) -> AsyncIterator[Event]:
    gate, loops, guard = Gate(run), Loops(run), Guard(run, is_replay=True)
    redact, number = run.redaction.redactor(settings), 0
    request = replace(
        offline_request(run, log.agent), settings=settings, redact=redact, is_subagent=log.is_subagent
    )
    for steps in log.conversations:
        request = replace(request, conversation=Conversation("replay"))
        for step, following in zip(steps, [*steps[1:], None], strict=False):
            number += 1
            if step.folder != str(request.folder or ""):
                request = replace(request, folder=Path(step.folder) if step.folder else None)
            found: list[Event] = []
            replied_at = step.at and step.at + step.seconds

            request.turns.append(step.request)
            for text in (step.request.text, *(result.raw for result in step.request.results)):
                redact(text)
            if kinds := run.redaction.take_newly_hidden():
                hidden = ", ".join(f"{times} {kind}" for kind, times in kinds.items())
                found.append(Event(step.at, number, "secret", f"hidden from the model: {hidden}"))
            if note := await loops.note(request):
                found.append(Event(step.at, number, "loop", redact(note)))

            request.turns.append(step.reply)
            for call in step.reply.calls:
                words = jsonio.dumps(call.args)
                run.redaction.vault.note_invented(words)
                if isinstance(verdict := await guard.judge(request, call), Stop):
                    about = _excerpt(redact(f"{call.name} {words.decode()}"))
                    found.append(Event(replied_at, number, "stopped", redact(verdict.reason), about))
            if is_ending(step, following) and await gate.finish(request):
                about = _excerpt(redact(step.reply.text))
                found.append(Event(replied_at, number, "sent_back", run.verdict_reason, about))
            for event in () if step.is_copy else found:
                yield event


def is_ending(step: Step, following: Step | None) -> bool:
    """Some logs hold one reply as several, with nothing heard between them."""
    goes_on = following is not None and not (following.request.text or following.request.results)
    return bool(step.reply.text) and not (step.reply.calls or step.is_cut or step.is_copy or goes_on)


def _excerpt(text: str) -> str:
    return both_ends(text, 600)
