"""Decoding large requests. Each repeats nearly all of the one before, so only new messages are decoded."""

import contextlib
import os
from typing import Any

import msgspec

from sidecar import jsonio

WHOLE_BYTES = 32 << 10  # anything smaller is quicker to decode than to look up
MAX_REMEMBERED_BYTES = 12 << 20
MAX_REMEMBERED_LISTS = 16
_ENVELOPE_DEPTH = 2

# msgspec will not even skip over a lone surrogate, so a request that has one is masked to be split.
_MASK = b"\\u0000" + os.urandom(8).hex().encode()
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Decoder:
    """Equal messages of successive requests become the same object, which nobody may change."""

    def __init__(self) -> None:
        self._lists: list[tuple[int, dict[int, Any]]] = []  # size, and items by their hash; newest last

    def decode(self, data: bytes) -> Any:
        """As `jsonio.loads`."""
        with contextlib.suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            try:
                return self._value(msgspec.Raw(data), _ENVELOPE_DEPTH)
            except msgspec.DecodeError:
                return self._value(msgspec.Raw(data.replace(b"\\ud", _MASK)), _ENVELOPE_DEPTH)
        return jsonio.loads(data)

    def _value(self, raw: msgspec.Raw, depth: int) -> Any:
        opening = bytes(memoryview(raw)[:1]) if len(raw) >= WHOLE_BYTES else None
        if opening == b"[":
            return self._list(raw)
        if opening == b"{" and depth:
            fields = _fields(raw)
            if not any("\0" in key for key in fields):  # which would be a mask
                return {key: self._value(value, depth - 1) for key, value in fields.items()}
        return _whole(raw)

    def _list(self, raw: msgspec.Raw) -> list[Any]:
        items = _items(raw)
        keys = [hash(bytes(item)) for item in items]  # 64 bits, under a key that differs in each process
        before: dict[int, Any] = {}
        for at, (_, remembered) in enumerate(self._lists):
            if keys and keys[len(keys) // 2] in remembered:
                before = self._lists.pop(at)[1]
                break
        values = [
            before[key] if key in before else _whole(item) for key, item in zip(keys, items, strict=True)
        ]
        self._lists.append((len(raw), dict(zip(keys, values, strict=True))))
        while self._lists[1:] and (
            len(self._lists) > MAX_REMEMBERED_LISTS
            or sum(size for size, _ in self._lists) > MAX_REMEMBERED_BYTES
        ):
            del self._lists[0]
        return values


def _whole(raw: msgspec.Raw) -> Any:
    return jsonio.loads(bytes(raw).replace(_MASK, b"\\ud"))
