"""Text for the system prompt: how the model talks (caveman), what it builds (ponytail), and a variant."""

import functools

from sidecar import variants
from sidecar.conversation import Recorded
from sidecar.errors import SettingsError
from sidecar.features.base import Feature, Request
from sidecar.policy import POLICIES

KEYS = ("caveman", "ponytail", "variant")
_TOLD = Recorded("overlays", dict[str, str])
_STANDS_ALONE = {("caveman", "lite"), ("caveman", "micro")}  # these levels do without the shared rules


@functools.cache
def level_text(key: str, level: str) -> str:
    files = [level] if (key, level) in _STANDS_ALONE else ["rules", level]
    if level.startswith("wenyan"):
        files.append("wenyan")
    folder = POLICIES / "overlays" / key
    return "".join((folder / f"{file}.md").read_text(encoding="utf-8") for file in files).strip()


class Overlays(Feature):
    name = "overlays"

    def overlay(self, request: Request) -> str | None:
        texts = (self._text(request, key, value) for key, value in _wanted(request).items())
        return "\n\n".join(filter(None, texts)) or None

    async def note(self, request: Request) -> str | None:
        """The system prompt is fixed by the first request, so a later change is told in the conversation."""
        wanted = _wanted(request)
        conversation = request.conversation
        told = _TOLD.get(conversation)
        if wanted or told is not None:
            _TOLD.set(conversation, wanted)
        if told is None:
            told = wanted if self.name in conversation.added_chars else {}
        lines = []
        for key in KEYS:
            if told.get(key) == wanted.get(key):
                continue
            if key in told:
                lines.append(f"From here on, the earlier {key} instructions no longer apply.")
            if key in wanted:
                lines.append(self._text(request, key, wanted[key]))
        return "\n".join(filter(None, lines)) or None

    def _text(self, request: Request, key: str, value: str) -> str:
        if key != "variant":
            return level_text(key, value)
        try:
            return f"# Variant\n{request.redact(variants.text_of(value))}"
        except SettingsError as error:
            self.run.notify(str(error))
            return ""


def _wanted(request: Request) -> dict[str, str]:
    return {key: value for key in KEYS if (value := getattr(request.settings, key)) != "off"}
