import base64
from typing import Annotated, Any

from msgspec import Meta

from sidecar.dialects.base import Image
from sidecar.dialects.providers import PROVIDERS
from sidecar.toolbox import web
from sidecar.toolbox.base import Arguments, ToolError
from sidecar.toolbox.files import documents
from sidecar.toolbox.workspace import Workspace

MAX_IMAGE_BYTES = 20 << 20
MAX_SECONDS = 120
MAX_TOKENS = {"anthropic": 1024, "openai": 1024, "google": 4096}  # Gemini thinks unasked, which counts too
_MODELS = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-4.1", "google": "gemini-2.5-flash"}
_SYSTEM = "Answer the question about this image. Quote its text exactly, and say what you cannot make out."


class Args(Arguments):
    """Ask a vision model a question about an image file."""

    path: Annotated[str, Meta(min_length=1)]
    question: Annotated[str, Meta(min_length=1, max_length=20_000)]


def run(workspace: Workspace, args: Args) -> str:
    picture = documents.load_picture(workspace.existing(args.path), MAX_IMAGE_BYTES)
    name, model = _chosen(workspace)
    provider, env = PROVIDERS[name], workspace.env
    image = Image(picture.media_type, base64.b64encode(picture.data).decode())
    question = workspace.redact(args.question)
    body = provider.dialect.simple_request(model, _SYSTEM, question, MAX_TOKENS[name], image)
    url, headers = provider.url(env, model), provider.headers(env)
    document = web.post(workspace, url, dict[str, Any], seconds=MAX_SECONDS, json=body, headers=headers)
    if not (answer := provider.dialect.text_of(document)):
        raise ToolError(f"{model} gave no answer")
    return answer


def _chosen(workspace: Workspace) -> tuple[str, str]:
    """A provider's name, and its model."""
    with_keys = [name for name in _MODELS if workspace.env.get(PROVIDERS[name].key_variable)]
    if workspace.settings.vision_model in ("", "off"):
        return with_keys[0], _MODELS[with_keys[0]]
    name, _, model = workspace.settings.vision_model.partition("/")
    if name not in with_keys or not model:
        choices = " or ".join(f"{name}/MODEL" for name in with_keys)
        raise ToolError(f"with the keys that are set, the setting vision_model must be {choices}")
    return name, model
