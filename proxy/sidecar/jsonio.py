"""JSON as agents send it. msgspec refuses the lone surrogate that JavaScript leaves of a cut emoji."""

import json
from typing import Any

import msgspec

type Json = dict[str, Any]


def loads(data: bytes | bytearray | str) -> Any:
    """Raises ValueError for what is not JSON, or is nested too deeply."""
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # Piece by piece, so that only the string with the surrogate takes the slow way.
        if isinstance(value, dict):
            return b"{%s}" % b",".join(b"%s:%s" % (dumps(key), dumps(item)) for key, item in value.items())
        if isinstance(value, list | tuple):
            return b"[%s]" % b",".join(map(dumps, value))
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
