"""A file's tag: 32-bit FNV-1a over its UTF-16 code units, folded to four hex digits."""

import re
import struct

from fnv_hash_fast import fnv1a_32

from sidecar.toolbox.files.text import Text, showable

_BASIS = 0x811C9DC5
_PRIME = 0x01000193
_MODULUS = 1 << 32
_LONG_NARROW_RUN = re.compile("([\x00-\xff]{32,})")
_LEADS = {fnv1a_32(bytes([byte])) & 0xFF: bytes([byte]) for byte in range(256)}


def tag_of(text: Text) -> str:
    content = text.trimmed_source if text.is_unicode else showable(text.trimmed_source)
    state = fnv1a_32(content.encode()) if content.isascii() else _hash_units(content)
    return f"{(state >> 16) ^ (state & 0xFFFF):04X}"


def _hash_units(content: str) -> int:
    state = _BASIS
    for index, run in enumerate(_LONG_NARROW_RUN.split(content)):
        if index % 2:
            state = _continued(state, run.encode("latin-1"))
        else:
            for (unit,) in struct.iter_unpack("<H", run.encode("utf-16-le")):
                state = (state ^ unit) * _PRIME % _MODULUS
    return state


def _continued(state: int, data: bytes) -> int:
    """The hash of more bytes, at the speed of a library that takes no starting state.

    XOR with a byte touches only the state's low byte, so two states that share it stay a multiple of their
    difference apart. One leading byte brings the library to such a state.
    """
    lead = _LEADS[state & 0xFF]
    offset = (state - fnv1a_32(lead)) * pow(_PRIME, len(data), _MODULUS)
    return (fnv1a_32(lead + data) + offset) % _MODULUS
