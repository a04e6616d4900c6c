"""What every tool is made of."""

from dataclasses import dataclass

import msgspec

from sidecar.errors import SidecarError

MAX_OUTPUT_CHARS = 200_000


class ToolError(SidecarError):
    """A call that failed. The message is the tool's answer, so it says what to do next."""


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True, slots=True)
class Picture:
    data: bytes
    media_type: str


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    picture: Picture | None = None  # only MCP can carry it
    is_error: bool = False


def size_of(count: int) -> str:
    if count < 1 << 10:
        return f"{count} B"
    return f"{count / (1 << 10):.1f} KB" if count < 1 << 20 else f"{count / (1 << 20):.1f} MB"
