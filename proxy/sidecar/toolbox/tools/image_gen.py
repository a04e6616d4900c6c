import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sidecar.dialects.providers import PROVIDERS
from sidecar.jsonio import Json
from sidecar.toolbox import web
from sidecar.toolbox.base import Arguments, ToolError, size_of
from sidecar.toolbox.files import commit, documents
from sidecar.toolbox.workspace import Workspace

MAX_INPUT_BYTES = 50 << 20
MAX_SECONDS = 600
_KEPT_HERE = ("images", "mask", "output_path", "overwrite", "backend")  # the API takes the rest as they are
type _Upload = tuple[str, tuple[str, bytes, str]]


class Args(Arguments, rename="camel"):
    """Make an image, or change the given ones, and save it. It spends the user's OpenAI credit."""

    prompt: Annotated[str, Meta(min_length=1, max_length=32_000)]
    images: Annotated[tuple[str, ...], Meta(max_length=16, description="files to change or to follow")] = ()
    mask: Annotated[str, Meta(description="a PNG, transparent where the first image may change")] = ""
    output_path: str = ""
    overwrite: bool = False
    n: Annotated[int, Meta(ge=1, le=10)] = 1
    backend: Literal["auto", "openai"] = "auto"
    model: str = "gpt-image-2"
    size: Annotated[str, Meta(pattern=r"^(auto|[1-9]\d{0,4}x[1-9]\d{0,4})$")] = "auto"
    quality: Literal["low", "medium", "high", "auto"] = "medium"
    output_format: Literal["png", "jpeg", "webp"] | None = None
    background: Literal["transparent", "opaque", "auto"] | None = None
    output_compression: Annotated[int, Meta(ge=0, le=100)] | None = None
    input_fidelity: Literal["low", "high"] | None = None
    moderation: Literal["auto", "low"] | None = None


class _Image(msgspec.Struct):
    b64_json: bytes


class _Images(msgspec.Struct):
    data: Annotated[list[_Image], Meta(min_length=1)]


def run(workspace: Workspace, args: Args) -> str:
    """Everything that can be refused is, before any money is spent."""
    _check_model_limits(args)
    kind = _format(args)
    targets = _targets(workspace, args, kind)
    uploads = [_upload(workspace, "image[]", name) for name in args.images]
    if args.mask:
        uploads.append(_upload(workspace, "mask", args.mask))
        if not args.images or uploads[-1][1][2] != "image/png":
            raise ToolError("a mask must be a PNG, and needs `images`")
    given = msgspec.structs.asdict(args)
    fields = {name: value for name, value in given.items() if name not in _KEPT_HERE and value is not None}
    fields |= {"prompt": workspace.redact(args.prompt), "output_format": kind}
    images = _request(workspace, fields, uploads)
    saved = [
        replace(target, after=image.b64_json) for target, image in zip(targets, images.data, strict=False)
    ]
    with commit.turn():
        commit.commit(saved)
    lines = (f"Saved {workspace.shown(file.path)} ({size_of(len(file.after or b''))})" for file in saved)
    return "\n".join(lines)


def _check_model_limits(args: Args) -> None:
    if not args.model.startswith("gpt-image-2"):
        return
    if args.background == "transparent":
        raise ToolError(f"{args.model} cannot make a transparent background")
    if args.size != "auto":
        short, long = sorted(map(int, args.size.split("x")))
        if short % 16 or long % 16 or long > min(3840, 3 * short) or not 655_360 <= short * long <= 8_294_400:
            raise ToolError(
                f"{args.model} needs edges that are multiples of 16 up to 3840, a ratio of at most 3:1, "
                "and 655,360 to 8,294,400 pixels"
            )


def _format(args: Args) -> str:
    named = Path(args.output_path).suffix[1:].lower().replace("jpg", "jpeg")
    kind = args.output_format or named or "png"
    if kind not in ("png", "jpeg", "webp") or named not in ("", kind):
        raise ToolError("outputPath must end in .png, .jpg or .webp, and agree with outputFormat")
    return kind


def _targets(workspace: Workspace, args: Args, kind: str) -> list[commit.Change]:
    words = re.findall(r"[a-z0-9]+", workspace.redact(args.prompt).lower())
    slug = "-".join(words)[:40].strip("-") or "image"
    path = Path(args.output_path or f"output/imagegen/{time.strftime('%Y%m%d-%H%M%S')}-{slug}")
    numbers = [f"-{number}" for number in range(1, args.n + 1)] if args.n > 1 else [""]
    names = [f"{path.parent}/{path.stem}{number}{path.suffix or f'.{kind}'}" for number in numbers]
    return [commit.existing(workspace.writable(name), overwrite=args.overwrite) for name in names]


def _upload(workspace: Workspace, field: str, name: str) -> _Upload:
    path = workspace.existing(name)
    picture = documents.load_picture(path, MAX_INPUT_BYTES)
    return field, (path.name, picture.data, picture.media_type)


def _request(workspace: Workspace, fields: Json, uploads: list[_Upload]) -> _Images:
    provider = PROVIDERS["openai"]._replace(route="/images/edits" if uploads else "/images/generations")
    url, headers = provider.url(workspace.env, fields["model"]), provider.headers(workspace.env)
    body: Json = {"data": fields, "files": uploads} if uploads else {"json": fields}
    return web.post(workspace, url, _Images, seconds=MAX_SECONDS, headers=headers, **body)
