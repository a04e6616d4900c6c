"""Private keys, line by line: tools number their lines, and show only the top or the bottom of a file."""

import re
from collections.abc import Iterable, Iterator

from sidecar.features.secrets.rules import Found, compiled

KIND = "private-key"
MAX_GAP = 200  # between two lines of a key: a line number, a file name, or the headers of an encrypted key
MARKER = (
    r"(?:BEGIN|END)[ +][A-Z0-9 +]{0,30}PRIVATE[ +]KEY(?:[ +]BLOCK)?[ ]?-{4,5}|Private-Lines: \d+"
    # How the body itself begins, in OpenSSH's form, PKCS #1 and PKCS #8.
    r"|b3BlbnNzaC1rZXktdjE|MII[\w+/]{3}IBAAK[BC]|MII[\w+/]{3}IBADANBgkq|MC4CAQAwBQYDK2Vw"
)
_LINE = re.compile(rb"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{31,}={0,2}")
# A key's last line may be of any length, so it is known only by what stands before and after it.
_SHORT_LINE = re.compile(
    rb"""(?:(?<=\\n)|(?<![\w+/\\=]))([A-Za-z0-9+/]{2,31}={0,2})"""
    rb"""(?:\\r)?(?:["' \r+,]{0,4}(?:\n|\\n|$)| (?=-))"""
)


def lines(text: bytes) -> Iterator[Found]:
    markers = list(compiled(MARKER).finditer(text))
    done = 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[0].startswith(b"END"):
            before = reversed([line.span() for line in _LINE.finditer(text, done, marker.start())])
            spans = sorted(_chain(before, marker.start()))
            limit = marker.start()
        else:
            limit = following.start() if following else len(text)
            after = (line.span() for line in _LINE.finditer(text, max(0, marker.start()), limit))
            spans = list(_chain(after, marker.end()))
        if spans and (last := _short_line(text, spans[-1][1], limit)):
            spans.append(last)
        done = max(marker.end(), spans[-1][1] if spans else 0)
        yield from (Found(start, end, KIND, text[start:end]) for start, end in spans)


def _chain(spans: Iterable[tuple[int, int]], position: int) -> Iterator[tuple[int, int]]:
    """The spans that follow one another closely, going away from the position in either direction."""
    near = (position, position)
    for span in spans:
        if max(span[0] - near[1], near[0] - span[1]) > MAX_GAP:
            return
        yield span
        near = span


def _short_line(text: bytes, start: int, limit: int) -> tuple[int, int] | None:
    found = _SHORT_LINE.search(text, start, min(limit + 5, start + MAX_GAP))
    is_whole = found and len(found[1].lstrip(b"+")) % 4 == 0 and not found[1].isdigit()
    return found.span(1) if found and is_whole else None
