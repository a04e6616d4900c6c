"""How to call the large providers directly, with the user's own key."""

from collections.abc import Mapping
from typing import NamedTuple

from sidecar.dialects.base import Dialect
from sidecar.dialects.routes import ANTHROPIC, CHAT, GEMINI


class Provider(NamedTuple):
    dialect: Dialect
    key_variable: str
    base_variable: str
    base: str
    route: str
    header_forms: dict[str, str]

    def url(self, env: Mapping[str, str], model: str) -> str:
        return (env.get(self.base_variable) or self.base).rstrip("/") + self.route.format(model=model)

    def headers(self, env: Mapping[str, str]) -> dict[str, str]:
        key = env.get(self.key_variable, "").strip()
        return {name: form.format(key=key) for name, form in self.header_forms.items()} if key else {}


PROVIDERS = {
    "anthropic": Provider(
        ANTHROPIC, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com",
        "/v1/messages", {"x-api-key": "{key}", "anthropic-version": "2023-06-01"},
    ),
    "openai": Provider(
        CHAT, "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1",
        "/chat/completions", {"authorization": "Bearer {key}"},
    ),
    "google": Provider(
        GEMINI, "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com",
        "/v1beta/models/{model}:generateContent", {"x-goog-api-key": "{key}"},
    ),
}  # fmt: skip
