"""Secrets never leave: the model gets placeholders, and local files get the real values back."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import trio

from sidecar.features.base import Feature
from sidecar.features.secrets import kingfisher
from sidecar.features.secrets.keeper import Keeper
from sidecar.run import Run
from sidecar.settings import Settings


def redactor(env: Mapping[str, str], project: Path | None, settings: Settings) -> Callable[[str], str]:
    """For commands, which have no run."""
    keeper = Keeper(env)
    keeper.refresh(project)
    return keeper.redactor(settings)


class Secrets(Feature):
    name = "secrets"
    fails_closed = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._keeper = Keeper(run.env)
        self._loader = threading.Thread(target=kingfisher.load, daemon=True)

    async def ready(self, project: Path | None, settings: Settings, body: bytes | None = None) -> None:
        """Before each request. Rules that are still loading are waited for only if the body needs them."""
        if settings.secrets == "off":
            return
        if self._keeper.sources.are_stale(project):
            await trio.to_thread.run_sync(self._keeper.refresh, project)
        if kingfisher.is_loaded():
            return
        if self._loader.ident is None:
            self._loader.start()
        if body is None or await trio.to_thread.run_sync(kingfisher.is_needed_for, body):
            await trio.to_thread.run_sync(kingfisher.load, abandon_on_cancel=True)

    def redactor(self, project: Path | None, settings: Settings) -> Callable[[str], str]:
        return self._keeper.redactor(settings)
