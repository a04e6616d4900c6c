"""Running commands through rtk, where policies/rewrite.toml says that it is safe."""

import trio

from sidecar.actions import action_of, with_command
from sidecar.agents import GENERIC
from sidecar.conversation import Call
from sidecar.features.base import Feature, Request
from sidecar.redaction import MARK
from sidecar.services.rtk import find_rtk, on_path
from sidecar.services.rtk_forms import rewrite

MISSING = "rtk is not on PATH, so commands are not shortened: install it, or `sidecar set rtk off`"
NAMESAKE = "the rtk on PATH is another program of that name, or is broken, so commands are not shortened"


class Rewrite(Feature):
    name = "rewrite"

    async def judge(self, request: Request, call: Call) -> Call:
        registration = self.run.registration
        # An agent that we do not know may have rules that `rtk git …` would slip past.
        if registration.checks_commands or registration.shell_wrapped or request.agent == GENERIC:
            return call
        if call.is_cut:  # it passes as it came, or not at all
            return call
        if request.project and any((request.project / name).exists() for name in registration.rule_files):
            return call
        action = action_of(call)
        for index, command in enumerate(action.commands if action.kind == "shell" else ()):
            if not command.env and (text := await rewritten(request, command.text)):
                call = with_command(call, text, index)
                self.run.tally["rewritten"] += 1
        return call


async def rewritten(request: Request, line: str) -> str | None:
    """rtk records what it runs, so it gets no secret, and nothing at all without a private folder."""
    run = request.run
    if request.settings.rtk == "off" or not run.registration.private_folder or not (text := rewrite(line)):
        return None
    if MARK in line or request.redact(line) != line:
        return None
    if not on_path(run.env):
        run.hint(MISSING)
        return None
    if await trio.to_thread.run_sync(find_rtk, run.env) is None:
        run.hint(NAMESAKE)
        return None
    return text
