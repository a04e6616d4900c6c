"""`jev_route`: a plan for sharing a task among subagents, with a real model for each slice."""

from collections.abc import Iterable

from sidecar import jsonio
from sidecar.conversation import Answer, Call, Tool
from sidecar.errors import SidecarError
from sidecar.features.base import Feature, Request
from sidecar.features.routing import plan, ranking
from sidecar.prompts import without_private
from sidecar.services import jev

MAX_TASK_CHARS = 100_000
TOOL = Tool(
    "jev_route",
    "Plan a large task (one bullet a part): whether to use subagents, in what order, and with which models.",
    {
        "type": "object",
        "properties": {"task": {"type": "string"}, "pinnedAgent": {"type": "string"}},
        "required": ["task"],
    },
)


class Routing(Feature):
    name = "routing"
    serves = frozenset({TOOL.name})

    def tools(self, request: Request) -> Iterable[Tool]:
        is_wanted = request.settings.route == "on" and not request.is_subagent
        return [TOOL] if is_wanted and jev.has_key(self.run.env) else []

    async def serve(self, request: Request, call: Call) -> Answer:
        task = call.args.get("task")
        if not isinstance(task, str) or not 0 < len(task.strip()) <= MAX_TASK_CHARS:
            return Answer(f"task must be a text of 1 to {MAX_TASK_CHARS:,} characters.", is_error=True)
        task, failure = without_private(request.redact(task)).strip(), ""
        try:
            if request.settings.route == "off":
                raise jev.JevError("routing has been switched off")
            answers = await jev.ask(
                self.run.http, self.run.env, plan.state_for(task), plan.questions_for(task)
            )
        except jev.JevError as error:
            answers, failure = jev.Answers({}), str(error)
        made = plan.build(task, answers, str(call.args.get("pinnedAgent") or "").strip().lower())
        if failure:
            made.rationale = f"A default plan, because {failure}."
        await self._resolve(request, made)
        slices = [f"{each.agent} on {each.resolved_model}" for each in made.slices]
        status = "jev_error" if failure else "success"
        request.audit("route", status=status, mode=made.mode, slices=slices, task=task[:300], reason=failure)
        return Answer(jsonio.dumps(made).decode())

    async def _resolve(self, request: Request, made: plan.Plan) -> None:
        """Where the catalogue has nothing for a tier, the conversation's own model is known to work."""
        try:
            field = await ranking.survey(self.run.env, self.run.ledger)
        except SidecarError as error:
            self.run.notify(str(error))
            field = ranking.Field([])
        for each in made.slices:
            if ranked := field.rank(each.model).ranked:
                each.resolved_model, each.thinking = ranked[0].model.key, ranked[0].model.thinking
            else:
                each.resolved_model = request.model
