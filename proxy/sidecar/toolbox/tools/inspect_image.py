import base64
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from sidecar.dialects.anthropic import Anthropic
from sidecar.dialects.base import Dialect, Image
from sidecar.dialects.gemini import Gemini
from sidecar.dialects.openai_chat import OpenAIChat
from sidecar.toolbox import web
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import documents
from sidecar.toolbox.workspace import Workspace

MAX_IMAGE_BYTES = 20 << 20
MAX_SECONDS = 120
MAX_TOKENS = 1024
_SYSTEM = "Answer the question about this image. Quote its text exactly, and say what you cannot make out."


class Args(Arguments):
    """Ask a vision model a question about an image file."""

    path: Annotated[str, Meta(min_length=1)]
    question: Annotated[str, Meta(min_length=1, max_length=20_000)]


class _Provider(NamedTuple):
    dialect: type[Dialect]
    model: str
    key_variable: str
    base_variable: str
    base: str
    route: str
    headers: dict[str, str]
    max_tokens: int = MAX_TOKENS


_PROVIDERS = {
    "anthropic": _Provider(
        Anthropic, "claude-sonnet-4-6", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com",
        "/v1/messages", {"x-api-key": "{key}", "anthropic-version": "2023-06-01"},
    ),
    "openai": _Provider(
        OpenAIChat, "gpt-4.1", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1",
        "/chat/completions", {"authorization": "Bearer {key}"},
    ),
    "google": _Provider(
        Gemini, "gemini-2.5-flash", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com", "/v1beta/models/{model}:generateContent",
        {"x-goog-api-key": "{key}"}, max_tokens=8 * MAX_TOKENS,  # its thinking counts towards the limit
    ),
}  # fmt: skip


def run(workspace: Workspace, args: Args) -> str:
    picture = documents.load_picture(workspace.existing(args.path), MAX_IMAGE_BYTES)
    provider, env = _provider(workspace), workspace.env
    dialect, image = provider.dialect(), Image(picture.media_type, base64.b64encode(picture.data).decode())
    body = dialect.simple_request(
        provider.model, _SYSTEM, workspace.redact(args.question), provider.max_tokens, image
    )
    url = (env.get(provider.base_variable) or provider.base).rstrip("/") + provider.route.format(
        model=provider.model
    )
    headers = {name: value.format(key=env[provider.key_variable]) for name, value in provider.headers.items()}
    document = web.post(workspace, url, dict[str, Any], seconds=MAX_SECONDS, json=body, headers=headers)
    if not (answer := dialect.text_of(document)):
        raise ToolError(f"{provider.model} gave no answer")
    return answer


def _provider(workspace: Workspace) -> _Provider:
    with_keys = {name: each for name, each in _PROVIDERS.items() if workspace.env.get(each.key_variable)}
    if workspace.settings.vision_model in ("", "off"):
        return next(iter(with_keys.values()))
    name, _, model = workspace.settings.vision_model.partition("/")
    if name not in with_keys or not model:
        choices = " or ".join(f"{name}/MODEL" for name in with_keys)
        raise ToolError(f"with the keys that are set, the setting vision_model must be {choices}")
    return with_keys[name]._replace(model=model)
