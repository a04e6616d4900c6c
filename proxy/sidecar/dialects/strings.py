"""Changing the readable strings of a request. What is not changed is shared, never copied or mutated."""

import base64
import contextlib
import functools
import json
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
# The provider cannot fetch an attachment without its link's signature, which opens nothing else.
_SIGNING = re.compile(r"([?&](?:hmac|sig|signature|x-(?:amz|goog)-[\w-]+)=[^&#\s]*)", re.IGNORECASE)
_LINK_KEYS = ("image_url", "file_url", "fileUri", "file_uri")
_INLINE_KEYS = ("inlineData", "inline_data")
_TEXT = re.compile(r"text/|application/(?:[\w.-]+\+)?(?:x-)?(?:json|xml|ya?ml|toml|sh|javascript|sql|pem)")
_FIELD_NAME = re.compile(r".{0,5}|[a-z][A-Za-z_]{0,13}")  # too plain to be a secret
_KEY = -1  # the last step of the path to a key itself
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
        if not free_form and value.startswith("https://") and _is_fetched(path):
            pieces = enumerate(_SIGNING.split(value))
            return "".join(piece if at % 2 else change(path, piece) for at, piece in pieces)
        if free_form or not (_may_be_media(path) and _ENCODED.match(value)):
            return change(path, value)
        head, comma, data = value.partition(",")
        is_text = comma and _TEXT.match(head, len("data:"))
        return f"{head},{new}" if is_text and (new := _map_base64(data, change, path)) is not data else value
    if len(path) > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        items = [map_strings(item, change, (*path, at), free_form=free_form) for at, item in enumerate(value)]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, dict) and not free_form and _is_attached_text(value):
        new = _map_base64(value["data"], change, (*path, "data"))
        return value if new is value["data"] else value | {"data": new}
    if not isinstance(value, dict) or (
        not free_form and (value.get("type") in _OPAQUE_TYPES or value.get("thought") is True)
    ):
        return value
    changed = {}
    for key, item in value.items():
        nature = "free form" if free_form else _nature(key)
        if nature == "opaque" and not (key in _INLINE_KEYS and _is_attached_text(item)):
            continue
        if key == "arguments" and isinstance(item, str) and not free_form:
            new = _map_encoded(item, change, (*path, key))
        else:
            new = map_strings(item, change, (*path, key), free_form=nature == "free form")
        if new is not item and new != item:
            changed[key] = new
    value = value | changed if changed else value
    # A key may be a secret too, as in a table of tokens. A schema's keys must stay as the tool has them.
    odd = (
        [key for key in value if not _FIELD_NAME.fullmatch(key)] if free_form and "tools" not in path else ()
    )
    renamed = {key: new for key in odd if (new := change((*path, key, _KEY), key)) != key}
    return {renamed.get(key, key): item for key, item in value.items()} if renamed else value


def _is_attached_text(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("data"), str) or value.get("type") == "text":
        return False
    return any(_TEXT.match(str(value.get(key))) for key in ("media_type", "mimeType", "mime_type"))


def _map_base64(data: str, change: Change, path: Path) -> str:
    try:
        plain = base64.b64decode(data.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return change(path, data)
    encoding = json.detect_encoding(plain)
    text = plain.decode(encoding, errors="replace")
    new = change(path, text)
    return data if new == text else base64.b64encode(new.encode(encoding, errors="replace")).decode()


def _is_fetched(path: Path) -> bool:
    return bool(path) and (path[-1] in _LINK_KEYS or path[-2:] in (("image_url", "url"), ("source", "url")))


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
