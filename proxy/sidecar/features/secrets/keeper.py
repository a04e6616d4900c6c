"""The secrets of one environment: where they come from, and the redactors that hide them."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from sidecar.features.secrets.redaction import Redactor
from sidecar.features.secrets.rules import Found
from sidecar.features.secrets.sources import Sources
from sidecar.features.secrets.vault import Vault
from sidecar.settings import Settings


class Keeper:
    def __init__(
        self, env: Mapping[str, str], on_hidden: Callable[[Found], None] = lambda found: None
    ) -> None:
        self.vault = Vault()
        self.sources = Sources(env, self.vault)
        self._on_hidden = on_hidden
        self._reading = threading.Lock()

    def refresh(self, project: Path | None) -> None:
        with self._reading:
            if self.sources.are_stale(project):
                self.sources.refresh(project)

    def redactor(self, settings: Settings) -> Callable[[str], str]:
        return Redactor(self.vault, settings, self._on_hidden) if settings.secrets == "on" else str
