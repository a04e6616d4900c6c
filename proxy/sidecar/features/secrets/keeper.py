"""The secrets of one environment: where they come from, hiding them, and putting them back."""

import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from sidecar.conversation import Call
from sidecar.features.secrets import kingfisher
from sidecar.features.secrets.finders import Finder
from sidecar.features.secrets.redaction import Redactor
from sidecar.features.secrets.restoring import Restoration, holds_placeholder
from sidecar.features.secrets.rules import Found
from sidecar.features.secrets.sources import Sources
from sidecar.features.secrets.vault import Vault
from sidecar.settings import Settings


class Keeper:
    """Safe to share between threads."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.vault = Vault()
        self.sources = Sources(env, self.vault)
        self._reading = threading.Lock()

    def refresh(self, project: Path | None) -> None:
        with self._reading:
            if self.sources.are_stale(project):
                self.sources.refresh(project)

    def redactor(
        self,
        settings: Settings,
        on_hidden: Callable[[list[Found]], None] | None = None,
        rare: Finder = kingfisher.findings,
    ) -> Callable[[str], str]:
        return Redactor(self.vault, settings, on_hidden, rare) if settings.secrets == "on" else str

    def restored(
        self,
        call: Call,
        settings: Settings,
        folder: Path | None,
        history: Callable[[], Iterable[str]] = tuple,
        outputs: Callable[[], Iterable[str]] = tuple,
    ) -> Call:
        """The call with real values for its placeholders. Raises Withheld.

        It works with `secrets` off too, as the model may have been given placeholders before.
        """
        if not holds_placeholder(call):
            return call
        scan = Redactor(self.vault, settings)
        return Restoration(call, self.vault, scan, self.sources, folder, history, outputs).restored()
