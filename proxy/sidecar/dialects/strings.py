"""Changing the readable strings of a request. What is not changed is shared, never copied or mutated."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any, Literal

from sidecar import jsonio

type Path = tuple[str | int, ...]
type Change = Callable[[Path, str], str]

MAX_DEPTH = 200

# Names, ids, signed or encrypted reasoning, media, and credentials that are meant for the provider.
_OPAQUE_KEY = re.compile(
    r"""type | role | name | model | status | cache_control | id | \w+_id | prompt_cache_key
    | signature | thoughtSignature | thought_signature | fingerprint | encrypted_\w+ | reasoning\w*
    | inlineData | inline_data | input_audio | tool_name
    | metadata | client_metadata | internal_chat_message_metadata_passthrough
    | mcp_servers | authorization | headers""",
    re.VERBOSE,
)
_OPAQUE_TYPES = (
    "thinking",
    "redacted_thinking",
    "reasoning",
    "compaction",
    "base64",
    "image_generation_call",
)
# A tool's own JSON, and its schema, where no key has a meaning to us.
_FREE_FORM_KEY = re.compile(r"input|args|arguments|action|response|variables|input_schema|parameters\w*")
_ENCODED_KEYS = ("url", "image_url", "file_data")
_ENCODED = re.compile(r"data:[^,]*;base64,|[A-Za-z0-9+/]{200}")
_MEDIA = frozenset(
    {"image", "document", "image_url", "input_image", "input_file", "input_audio", "inlineData", "fileData"}
    | {"images"}
)


@functools.lru_cache(maxsize=512)
def _nature(key: str) -> Literal["opaque", "free form", "plain"]:
    return (
        "opaque" if _OPAQUE_KEY.fullmatch(key) else "free form" if _FREE_FORM_KEY.fullmatch(key) else "plain"
    )


def map_strings(value: Any, change: Change, path: Path = (), *, free_form: bool = False) -> Any:
    if isinstance(value, str):
        is_media = not free_form and _may_be_media(path) and _ENCODED.match(value)
        return value if is_media else change(path, value)
    if len(path) > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        items = [map_strings(item, change, (*path, at), free_form=free_form) for at, item in enumerate(value)]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, dict) or (
        not free_form and (value.get("type") in _OPAQUE_TYPES or value.get("thought") is True)
    ):
        return value
    changed = {}
    for key, item in value.items():
        nature = "free form" if free_form else _nature(key)
        if nature == "opaque":
            continue
        if key == "arguments" and isinstance(item, str) and not free_form:
            new = _map_encoded(item, change, (*path, key))
        else:
            new = map_strings(item, change, (*path, key), free_form=nature == "free form")
        if new is not item and new != item:
            changed[key] = new
    return value | changed if changed else value


def _may_be_media(path: Path) -> bool:
    return bool(path) and (path[-1] in _ENCODED_KEYS or path[-2:-1] == ("images",))


def _map_encoded(text: str, change: Change, path: Path) -> str:
    """Arguments are JSON inside a string, and must still be JSON afterwards."""
    with contextlib.suppress(ValueError):
        old = jsonio.loads(text)
        new = map_strings(old, change, path, free_form=True)
        return text if new == old else jsonio.dumps(new).decode()
    return change(path, text)


def strings_of(value: Any) -> list[str]:
    found: list[str] = []

    def collect(_: Path, text: str) -> str:
        found.append(text)
        return text

    map_strings(value, collect)
    return found


def has_media(value: Any) -> bool:
    if isinstance(value, dict):
        names = [str(value.get("type")), *(key for key, inner in value.items() if inner)]
        return not _MEDIA.isdisjoint(names) or has_media([*value.values()])
    return isinstance(value, list) and any(map(has_media, value))
