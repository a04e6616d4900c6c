"""Telling the model of its scratch folder, so that throwaway files stay out of the repository."""

import contextlib

import trio

from sidecar import agents
from sidecar.conversation import Recorded
from sidecar.errors import StateError
from sidecar.features.base import Exchange, Feature, Request
from sidecar.scratch import NAME_CHARS, clean, make, root

KEPT_DAYS = 30
_TOLD = Recorded("scratch", str)


class Scratch(Feature):
    name = "scratch"
    _has_tidied = False

    async def settle(self, request: Request, exchanges: list[Exchange]) -> None:
        if request.settings.scratch == "on" and not self._has_tidied:
            self._has_tidied = True
            self.run.background.start_soon(self._tidy)

    async def _tidy(self) -> None:
        with contextlib.suppress(StateError, OSError):
            await trio.to_thread.run_sync(clean, self.run.env, KEPT_DAYS, abandon_on_cancel=True)

    async def note(self, request: Request) -> str | None:
        if (
            request.settings.scratch == "off"
            or request.settings.mode == "read-only"
            or agents.profile(request.agent).has_scratch_folder
        ):
            return None
        folder = root(self.run.env) / request.conversation.id[:NAME_CHARS]
        try:
            make(folder)
        except StateError as error:
            self.run.notify(str(error))
            return None
        if _TOLD.get(request.conversation) == str(folder):
            return None
        _TOLD.set(request.conversation, str(folder))
        return f"Scratch folder for throwaway files: {folder}"
