"""Which dialect a URL speaks. Prefixes vary from host to host, so the end of the path decides."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from sidecar.dialects.anthropic import Anthropic
from sidecar.dialects.base import Dialect
from sidecar.dialects.gemini import Gemini
from sidecar.dialects.ollama import Ollama
from sidecar.dialects.openai_chat import OpenAIChat
from sidecar.dialects.openai_responses import OpenAIResponses

ANTHROPIC, CHAT, RESPONSES, GEMINI = Anthropic(), OpenAIChat(), OpenAIResponses(), Gemini()
OLLAMA = Ollama()
Kind = Literal["generate", "count", "compact", "other"]  # other: it carries text, but no conversation


class Route(NamedTuple):
    dialect: Dialect
    kind: Kind
    model: str = ""  # where the URL names it


_ROUTES: list[tuple[str, Dialect, Kind]] = [
    (r"/messages/count_tokens|/anthropic/models/count-tokens:rawPredict", ANTHROPIC, "count"),
    (r"/messages|/anthropic/models/[^/]+:(?:streamR|r)awPredict", ANTHROPIC, "generate"),
    (r"/chat/completions|:(?:streamR|r)awPredict", CHAT, "generate"),
    (r"/responses/input_tokens", RESPONSES, "count"),
    (r"/responses/compact", RESPONSES, "compact"),
    (r"/responses", RESPONSES, "generate"),
    (r":countTokens", GEMINI, "count"),
    (r":(?:streamG|g)enerateContent", GEMINI, "generate"),
    (r"/api/chat", OLLAMA, "generate"),
    (r"/api/generate|/api/embed", OLLAMA, "other"),
    (r"/messages/batches|/v1/complete", ANTHROPIC, "other"),
    (r"/completions|/embeddings", CHAT, "other"),
    (r":embedContent|:batchEmbedContents|/cachedContents", GEMINI, "other"),
]
_MODEL = re.compile(r"/(?:models|deployments)/([^/:]+)")
# Routes that reach a model in a form that we cannot read or cannot sign again.
_UNREADABLE = {
    r"/model/[^/]+/(?:invoke|converse)[\w-]*$": "Bedrock's own format",
    r"/(?:(?:aiserver|agent)\.v\d+\.\w+/\w+|exa\.[\w.]+/GetChatMessage)$": "protobuf",
    r"/realtime$|BidiGenerateContent$": "a WebSocket",
    r"/v1\w*/interactions$": "Gemini's Interactions API",
}


def path_of(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/")


def route_of(url: str) -> Route | None:
    path = path_of(url)
    for ending, dialect, kind in _ROUTES:
        if re.search(f"(?:{ending})$", path):
            named = _MODEL.search(path)
            return Route(dialect, kind, named[1] if named else "")
    return None


def unreadable_form(url: str) -> str | None:
    path = path_of(url)
    return next((form for pattern, form in _UNREADABLE.items() if re.search(pattern, path)), None)
