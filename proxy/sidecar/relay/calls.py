"""Deciding, for each call of a reply, whether the agent gets it or the sidecar answers it."""

from dataclasses import dataclass, field

from sidecar.conversation import Answer, Call
from sidecar.features.base import Context, Stop
from sidecar.relay.pipeline import Pipeline

_AFTER_STOP = (
    "Not run, because an earlier call in this turn was stopped. Make it again if it still makes sense."
)
_MALFORMED = "Not run: the arguments were not a JSON object. Make the call again."
_TOO_EARLY = "Not run, because the calls before it in this turn had not finished. Make it again now."


@dataclass(slots=True)
class Decisions:
    """Each call has an entry in both lists, and None in one of them."""

    for_agent: list[Call | None] = field(default_factory=list)
    answers: list[Answer | None] = field(default_factory=list)
    cause: str = ""  # why the provider is asked again, if the agent gets none
    did_work: bool = False


async def decide(pipeline: Pipeline, context: Context, calls: list[Call]) -> Decisions:
    decisions = Decisions()
    for call in calls:
        outcome = await _outcome(pipeline, context, call, decisions)
        if isinstance(outcome, Answer):
            decisions.for_agent.append(None)
            decisions.answers.append(Answer(context.redact(outcome.text) or "(no output)", outcome.is_error))
        else:
            decisions.for_agent.append(outcome)
            decisions.answers.append(None)
    return decisions


async def _outcome(pipeline: Pipeline, context: Context, call: Call, so_far: Decisions) -> Call | Answer:
    if so_far.cause == "stopped":  # the delete must not follow a backup that was stopped
        return Answer(_AFTER_STOP, is_error=True)
    server = pipeline.server_of(context, call)
    if server and server.does_work and any(so_far.for_agent):
        return Answer(_TOO_EARLY, is_error=True)
    verdict = Stop(_MALFORMED) if call.is_malformed else await pipeline.judge(context, call)
    if isinstance(verdict, Stop):
        so_far.cause = "stopped"
        return Answer(verdict.reason, is_error=True)
    if server is None:
        return verdict
    answer = await pipeline.serve(context, server, verdict)
    so_far.cause = call.name
    so_far.did_work |= server.does_work and not answer.is_error
    return answer
