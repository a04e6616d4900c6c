"""Skills on demand: the model gets an index, and loads the one that it needs."""

from collections.abc import Iterable
from textwrap import shorten

import trio

from sidecar.conversation import Answer, Call, Tool
from sidecar.features.base import Feature, Request
from sidecar.features.skills import directives, library
from sidecar.features.skills.library import Library, Skill
from sidecar.verdicts import Situation

MAX_INDEXED = 100
DESCRIPTION_CHARS = 160
TOOL = Tool(
    "sidecar_skill",
    "Load a skill's instructions.",
    {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
)


class Skills(Feature):
    name = "skills"
    serves = frozenset({TOOL.name})

    def overlay(self, request: Request) -> str | None:
        if request.settings.skills == "off":
            return None
        found = self._library(request)
        for problem in found.problems[:3]:
            self.run.notify(f"a skill was left out: {problem}")
        skills = [skill for skill in found.skills.values() if skill.is_for_model]
        skills.sort(key=lambda skill: skill.origin == "repository")
        lines = [f"- {skill.name}: {self._summary(skill)}" for skill in skills[:MAX_INDEXED]]
        return "\n".join([f"# Skills\nWhen one fits the task, load it with {TOOL.name} first.", *lines])

    def tools(self, request: Request) -> Iterable[Tool]:
        return [TOOL] if request.settings.skills == "on" else []

    async def serve(self, request: Request, call: Call) -> Answer:
        skill = (await trio.to_thread.run_sync(self._library, request)).named(str(call.args.get("name", "")))
        if not skill.is_for_model:
            return Answer(f"Only the user may start the skill {skill.name}.", is_error=True)
        is_trusted = skill.is_trusted(self.run.ledger)
        commands = directives.commands_in(skill.body)[: directives.MAX_DIRECTIVES]
        request.audit("skill", name=skill.name, origin=skill.origin, trusted=is_trusted, commands=commands)
        if commands and not is_trusted:
            self.run.notify(f"a skill's commands were not run: see `sidecar skills trust {skill.name}`")
        text = await self._expanded(request, skill, is_trusted=is_trusted)
        has_files = any(path != skill.file for path in skill.file.parent.iterdir())
        return Answer(f"{text}\n\nIts files are in {skill.file.parent}" if has_files else text)

    async def _expanded(self, request: Request, skill: Skill, *, is_trusted: bool) -> str:
        registration = self.run.registration
        if is_trusted and registration.limits_reading and registration.agent != "generic":
            return directives.left_to_the_model(skill.body)  # so that the agent's own rules see the commands
        folder = request.project or request.folder
        situation = Situation.of(
            self.run.env, request.settings, request.project, folder, registration.private_folder
        )
        return await directives.expand(skill.body, situation, folder, is_trusted=is_trusted)

    def _library(self, request: Request) -> Library:
        return library.load(self.run.home, request.project, request.settings)

    def _summary(self, skill: Skill) -> str:
        if not skill.is_trusted(self.run.ledger):
            return "from this repository"  # which may not write to the system prompt
        return shorten(skill.description, DESCRIPTION_CHARS, placeholder="…")
