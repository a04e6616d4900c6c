"""Server-sent events. Each frame keeps its bytes, so that one we do not change leaves as it came."""

import codecs
import re
from typing import NamedTuple

from sidecar import jsonio
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

MAX_FRAME_BYTES = 64 << 20
_BLANK_LINE = re.compile(rb"\n\n+")


class Frame(NamedTuple):
    raw: bytes
    data: Json | None  # None for a comment, or for data that is no JSON object, such as [DONE]


def frame(data: Json, *, named: bool = False) -> Frame:
    name = b"event: %s\n" % jsonio.utf8(data["type"]) if named else b""
    return Frame(b"%sdata: %s\n\n" % (name, jsonio.dumps(data)), data)


class Parser:
    """Gives the same frames however the bytes are split. Line ends become LF."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Frame]:
        if not chunk:
            return []
        joined = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        searched = max(len(self._buffer) - 1, 0)
        self._buffer += joined.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = self._buffer.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._buffer) > MAX_FRAME_BYTES:
                raise BrokenReply(f"an event is larger than {MAX_FRAME_BYTES >> 20} MB")
            return []
        whole = bytes(self._buffer[:end]).strip(b"\n")
        del self._buffer[: end + 2]
        return [_parse(lines) for lines in _BLANK_LINE.split(whole) if lines]

    def finish(self) -> list[Frame]:
        """A last frame that lacks its blank line, if it is whole."""
        return [last for last in self.feed(b"\n\n\n") if last.data is not None or b"[DONE]" in last.raw]


def _parse(lines: bytes) -> Frame:
    lines = lines.removeprefix(codecs.BOM_UTF8)  # the agent's parser would skip it too
    text = b"\n".join(line[5:] for line in lines.split(b"\n") if line.startswith(b"data:"))
    try:
        data = jsonio.loads(text) if text else None
    except ValueError:
        data = None
    return Frame(lines + b"\n\n", data if isinstance(data, dict) else None)
