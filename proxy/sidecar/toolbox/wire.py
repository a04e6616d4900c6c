"""The toolbox as tools that the relay serves. While it is off, only the registry is imported."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import trio

from sidecar.actions import Action, action_of, bare_name, kind_of
from sidecar.conversation import Call, Tool
from sidecar.features.base import Answer, Context, Feature
from sidecar.toolbox import registry

if TYPE_CHECKING:
    from sidecar.toolbox.workspace import Workspace

PREFIX = "sidecar_"
_HAS_HASHLINE = "omp"  # its tools are the ones that these are modelled on
_ALWAYS_BETTER = ("read", "write", "edit", "search", "find")  # than an agent's own of the same name
_OTHER_NAMES = {"web_search": ("websearch", "google_web_search"), "image_gen": ("generate_image",)}

_FOR_READING = (
    "In this project, use sidecar_search and sidecar_find instead of grep, find and ls, "
    "and sidecar_read instead of cat."
)
_FOR_EDITING = (
    " Change files with sidecar_edit: it takes the [path#TAG] and line numbers that those tools, "
    "and each edit, give you, so old text is never quoted and there is no need to read again."
)
# Some agents refuse to edit a file that they have not seen the model read.
_FOR_OWN_EDITS = " To change a file, first read it with your own tool."


class Toolbox(Feature):
    name = "toolbox"
    does_work = True
    serves = frozenset(PREFIX + name for name in registry.TOOLS)

    def overlay(self, context: Context) -> str | None:
        names = self._names(context)
        if "search" not in names:
            return None
        return _FOR_READING + (_FOR_EDITING if "edit" in names else _FOR_OWN_EDITS)

    def tools(self, context: Context) -> Iterable[Tool]:
        if not (names := self._names(context)):
            return []
        from sidecar.toolbox.calling import definition

        return [definition(registry.TOOLS[name], PREFIX) for name in names]

    def withdrawn(self, context: Context) -> Iterable[str]:
        if "search" not in self._names(context):
            return []
        return [name for name in context.agent_tools if kind_of(name) == "search" and "ast_" not in name]

    async def serve(self, context: Context, call: Call) -> Answer:
        from sidecar.toolbox import calling

        entry = registry.TOOLS[call.name.removeprefix(PREFIX)]
        # A conversation keeps its tools, but may be resumed with the toolbox off, or by a stricter agent.
        if context.settings.toolbox == "off" or not self._is_allowed(context, entry):
            return Answer(f"{call.name} is no longer available; use your other tools.", is_error=True)
        workspace = await trio.to_thread.run_sync(self._workspace, context, action_of(call))
        output = await calling.call(workspace, entry, call.args)
        context.audit("tool", name=entry.name, paths=calling.paths_of(call), failed=output.is_error)
        unseen = "\nThis tool cannot show you the image; your own read tool may." if output.picture else ""
        return Answer(output.text + unseen, output.is_error)

    def _names(self, context: Context) -> list[str]:
        if context.settings.toolbox == "off" or context.agent == _HAS_HASHLINE:
            return []
        if any("sidecar" in name and bare_name(name) == "read" for name in context.agent_tools):
            return []  # it has `sidecar mcp`
        own = {"todo" if kind_of(name) == "todo" else bare_name(name) for name in context.agent_tools}
        return [
            entry.name
            for entry in registry.offered(self.run.env, context.settings)
            if self._is_allowed(context, entry)
            and (
                entry.name in _ALWAYS_BETTER
                or own.isdisjoint((entry.name, *_OTHER_NAMES.get(entry.name, ())))
            )
        ]

    def _is_allowed(self, context: Context, entry: registry.Entry) -> bool:
        """Never more than the agent could have done without asking."""
        registration = self.run.registration
        if (entry.reads or entry.writes) and (registration.limits_reading or context.project is None):
            return False
        if entry.runs_programs and registration.checks_commands:
            return False
        if entry.online and not self._is_unattended(context):
            return False
        return not entry.writes or self._may_write(context)

    def _is_unattended(self, context: Context) -> bool:
        has_shell = any(kind_of(name) in ("shell", "script") for name in context.agent_tools)
        return has_shell and not self.run.registration.asks_before_writing

    def _may_write(self, context: Context) -> bool:
        """An agent that plans or explores has been given no tool that writes, on purpose."""
        has_writer = any(kind_of(name) in ("write", "edit", "script") for name in context.agent_tools)
        return has_writer and not self.run.registration.asks_before_writing

    def _workspace(self, context: Context, action: Action) -> "Workspace":
        from sidecar.toolbox.fence import scratch_folder
        from sidecar.toolbox.workspace import Workspace

        return Workspace(
            env=self.run.env,
            settings=context.settings,
            project=context.project.resolve() if context.project else None,
            folder=(context.folder or context.project or self.run.home).resolve(),
            scratch=scratch_folder(self.run.env, context.id),
            may_write=self._may_write(context),
            judged={"read": action.reads, "write": action.writes},
            session=context.id if context.is_subagent else context.session or context.id,
            ledger=self.run.ledger,
            http=lambda: self.run.http,
            redact=context.redact,
            may_go_online=self._is_unattended(context),
        )
