"""Changing the readable strings of a request. What is not changed is shared, never copied or mutated."""

import contextlib
from collections.abc import Callable
from typing import Any

from sidecar import jsonio

type Path = tuple[str | int, ...]
type Change = Callable[[Path, str], str]

MAX_DEPTH = 200

# Names, ids, signed or encrypted reasoning, media, and credentials that are meant for the provider.
_OPAQUE_KEYS = frozenset(
    {
        "type",
        "role",
        "name",
        "model",
        "status",
        "cache_control",
        "id",
        "call_id",
        "tool_use_id",
        "tool_call_id",
    }
    | {"signature", "thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index"}
    | {"reasoning", "reasoning_content", "reasoning_text", "reasoning_details"}
    | {"inlineData", "inline_data", "input_audio", "file_data", "file_id", "result"}
    | {"metadata", "client_metadata", "prompt_cache_key", "previous_response_id", "session_id"}
    | {"internal_chat_message_metadata_passthrough"}
    | {"mcp_servers", "authorization", "headers"}
)
_OPAQUE_TYPES = ("thinking", "redacted_thinking", "reasoning", "compaction", "base64")
_MEDIA = (
    "image",
    "document",
    "image_url",
    "input_image",
    "input_file",
    "input_audio",
    "inlineData",
    "fileData",
)
_FREE_FORM_KEYS = ("input", "args", "response")  # a tool's own JSON, where no key has a meaning to us


def map_strings(value: Any, change: Change, path: Path = (), *, free_form: bool = False) -> Any:
    if isinstance(value, str):
        if free_form:
            return change(path, value)
        if path[-1:] == ("arguments",):
            return _map_encoded(value, change, path)
        is_media = path[-1:] in (("url",), ("image_url",)) and value.startswith("data:")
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
        if free_form or key not in _OPAQUE_KEYS:
            new = map_strings(item, change, (*path, key), free_form=free_form or key in _FREE_FORM_KEYS)
            if new is not item and new != item:
                changed[key] = new
    return value | changed if changed else value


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
        return (
            value.get("type") in _MEDIA or not value.keys().isdisjoint(_MEDIA) or has_media([*value.values()])
        )
    return isinstance(value, list) and any(map(has_media, value))
