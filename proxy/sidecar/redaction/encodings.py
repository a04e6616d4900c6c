"""A text as it reads once one layer of encoding is taken off, with the way back to the text itself."""

import binascii
import bisect
import html
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from sidecar import jsonio
from sidecar.redaction.rules import MIN_KNOWN_LENGTH, compiled

MARGIN = 512

type Span = tuple[int, int]


class View(NamedTuple):
    text: bytes
    origin: Callable[[int, int], list[Span]]  # the stretches of the encoded text that hold this stretch


_BACKSLASH = re.compile(
    rb"""(\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|[ -/:-@[-`{-~nrt])"""
    rb"""|\x1b\[[\d;]{0,20}[mK]|\0+)"""
)
_PERCENT = re.compile(rb"(%[0-9a-fA-F]{2})")
_FORM_DATA = r"\+[\w.~-]*%[0-9A-F]{2}|%[0-9A-F]{2}[\w.~-]*\+"  # where + is a space
# Four characters of base64 that stand for three of ASCII text; few words and hashes hold many in a row.
_QUAD = "[C-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]"
_WRAP = r"\r?\n[ \t]*(?:\d+[\t:|→] ?)?"
_RUN = rf"(?:{_QUAD}){{4,}}[A-Za-z0-9+/_-]*"
_BASE64 = rf"{_RUN}(?:{_WRAP}{_RUN})*(?:{_WRAP}[A-Za-z0-9+/]{{2,15}}(?:=|\r?\n|$))?"
_PIECE = re.compile(rb"(?:\n[ \t]*\d+(?:[\t:|]|\xe2\x86\x92) ?)?([A-Za-z0-9+/_-]+)=*")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def views(text: bytes) -> Iterator[View]:
    for start, near in (
        _around(text, r"[\\\x1b\x00]") if b"\\" in text or b"\x1b" in text or b"\0" in text else ()
    ):
        if len(parts := _BACKSLASH.split(near)) > 1:
            yield _unescaped(parts, _from_backslash, start)
    for start, near in _around(text, "%[0-9a-fA-F]{2}") if b"%" in text else ():
        yield _unescaped(_PERCENT.split(near), _from_percent, start)
        if compiled(_FORM_DATA).search(near):
            yield _unescaped(_PERCENT.split(near.replace(b"+", b" ")), _from_percent, start)
    if blocks := [match.span() for match in compiled(_BASE64).finditer(text)]:
        yield _from_base64(text, blocks)


def _around(text: bytes, escape: str) -> Iterator[tuple[int, bytes]]:
    """The lines near each escape, and where they start. The rest would only be searched twice."""
    start = end = position = 0
    while end < len(text) and (found := compiled(escape).search(text, position)):
        if (line := text.rfind(b"\n", end, max(0, found.start() - MARGIN))) >= 0:
            if end:
                yield start, text[start:end]
            start = line + 1
        end = text.find(b"\n", found.end() + 2 * MARGIN) + 1 or len(text)
        position = end - MARGIN
    if end:
        yield start, text[start:end]


def unescaped(text: bytes) -> bytes:
    return _BACKSLASH.sub(lambda escape: _from_backslash(escape[0]), text)


def _from_backslash(escape: bytes) -> bytes:
    """Colour codes go too, which grep puts amid what it finds, and the NULs of UTF-16 read as bytes."""
    if escape[0] != ord("\\"):
        return b""
    try:
        return jsonio.utf8(jsonio.loads(b'"%s"' % escape))
    except ValueError:
        return escape[1:]


def _from_percent(escape: bytes) -> bytes:
    return binascii.a2b_hex(escape[1:])


def _unescaped(parts: list[bytes], decode: Callable[[bytes], bytes], shift: int) -> View:
    """`parts` are plain text and escapes, in turn."""
    meanings = {escape: decode(escape) for escape in set(parts[1::2])}
    decoded = parts.copy()
    decoded[1::2] = map(meanings.__getitem__, parts[1::2])
    starts: list[list[int]] = []  # worked out only if something is found

    def place(offset: int, is_end: bool) -> int:
        if not starts:
            starts.extend(_starts(each) for each in (decoded, parts))
        index = bisect.bisect_right(starts[0], offset - is_end) - 1
        return starts[1][index + is_end] if index % 2 else starts[1][index] + offset - starts[0][index]

    return View(
        b"".join(decoded), lambda start, end: [(shift + place(start, False), shift + place(end, True))]
    )


def _starts(parts: list[bytes]) -> list[int]:
    return list(accumulate(map(len, parts), initial=0))


def _from_base64(text: bytes, blocks: list[Span]) -> View:
    """Each block becomes a line. A secret takes with it the whole encoded lines that it touches."""
    decoded: list[bytes] = []
    origins: list[Span] = []
    for start, end in blocks:
        for piece in _PIECE.finditer(text, start, end + 2):
            digits = piece[1].translate(_URL_SAFE)
            decoded.append(binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + b"=="))
            origins.append((piece.start(1), piece.end()))
            if len(digits) % 4 or piece.end() >= end:
                decoded[-1] += b"\n"
            if piece.end() >= end:
                break
    starts = _starts(decoded)

    def origin(start: int, end: int) -> list[Span]:
        return origins[bisect.bisect_right(starts, start) - 1 : bisect.bisect_left(starts, end)]

    return View(b"".join(decoded), origin)


def disguises(value: bytes) -> set[bytes]:
    """The forms of a known value that no view would turn back into it."""
    forms = {
        value.replace(b" ", b"+"),
        value.replace(b"'", b"'\\''"),
        value.replace(b"'", b"'\"'\"'"),
        value.hex().encode(),
        repr(value)[2:-1].encode(),
        *(html.escape(value.decode("latin-1"), quote).encode("latin-1") for quote in (False, True)),
    }
    # Base64 of a value that is short, not ASCII or amid binary data, at each of the three offsets.
    parts = [value[shift : shift + (len(value) - shift) // 3 * 3] for shift in range(3)]
    forms.update(binascii.b2a_base64(part, newline=False) for part in (value, *parts))
    return {form for form in forms if len(form) >= MIN_KNOWN_LENGTH}
