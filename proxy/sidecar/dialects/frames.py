"""Cutting a stream into frames. Each keeps its bytes, so the frames of a stream add up to the stream."""

import codecs
import re
from typing import NamedTuple

from sidecar import jsonio
from sidecar.errors import BrokenReply
from sidecar.jsonio import Json

MAX_FRAME_BYTES = 64 << 20
DONE = b"data: [DONE]\n\n"


class Frame(NamedTuple):
    raw: bytes  # empty for one that the sidecar has made or changed
    data: Json | None  # None for a comment, or for data that is no JSON object
    is_done: bool = False  # the marker that ends some streams


class ServerSentEvents:
    """Gives the same frames however the bytes are split."""

    media_type = "text/event-stream"
    _END = re.compile(rb"\n\r?\n|\r\r")
    _BLANK_LINE = b"\n\n"

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        searched = max(len(self._buffer) - 2, 0)
        self._buffer += chunk
        frames, start = [], 0
        for end in [found.end() for found in self._END.finditer(self._buffer, searched)]:
            frames.append(self._parse(bytes(self._buffer[start:end])))
            start = end
        del self._buffer[:start]
        if len(self._buffer) > MAX_FRAME_BYTES:
            raise BrokenReply(f"an event is larger than {MAX_FRAME_BYTES >> 20} MB")
        return frames

    def finish(self) -> list[Frame]:
        """A last frame that lacks its end."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return [self._parse(rest)] if rest else []

    def ended(self, raw: bytes) -> bytes:
        """A frame that another may follow."""
        return raw if self._END.search(raw[-3:]) else raw + self._BLANK_LINE

    def encode(self, data: Json) -> bytes:
        return b"data: %s\n\n" % jsonio.dumps(data)

    def _parse(self, raw: bytes) -> Frame:
        text = _field(raw, b"data:")
        return Frame(raw, object_in(text), text.strip() == b"[DONE]")


class NamedEvents(ServerSentEvents):
    """Each event is named after its data's `type`. Clients take the name for a type that is missing."""

    def encode(self, data: Json) -> bytes:
        name = (
            b"event: %s\n" % jsonio.utf8(data["type"]) if str(data.get("type", "\n")).isprintable() else b""
        )
        return name + super().encode(data)

    def _parse(self, raw: bytes) -> Frame:
        frame = super()._parse(raw)
        if frame.data is not None and "type" not in frame.data and (name := _field(raw, b"event:").strip()):
            frame.data["type"] = name.decode(errors="replace")
        return frame


class JsonLines(ServerSentEvents):
    media_type = "application/x-ndjson"
    _END = re.compile(rb"\n")
    _BLANK_LINE = b"\n"

    def encode(self, data: Json) -> bytes:
        return jsonio.dumps(data) + b"\n"

    def _parse(self, raw: bytes) -> Frame:
        return Frame(raw, object_in(raw))


def json_in(text: bytes) -> object:
    """As a client reads it, which is past a byte that is not UTF-8. None if it is not JSON."""
    try:
        return jsonio.loads(text.decode("utf-8-sig", errors="replace")) if text else None
    except ValueError:
        return None


def object_in(text: bytes) -> Json | None:
    data = json_in(text)
    return data if isinstance(data, dict) else None


def _field(raw: bytes, name: bytes) -> bytes:
    lines = raw.removeprefix(codecs.BOM_UTF8).splitlines()
    return b"\n".join(line[len(name) :] for line in lines if line.startswith(name))
