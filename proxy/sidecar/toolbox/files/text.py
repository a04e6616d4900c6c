"""A text file as lines, which goes back to the bytes that it came from."""

import codecs
import functools
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from sidecar.toolbox.base import ToolError, size_of

MAX_FILE_BYTES = 64 << 20
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class NotText(ToolError):
    pass


@dataclass(frozen=True)
class Text:
    # A line that ends in CRLF keeps its CR here, so a file with mixed endings stays as it is.
    lines: list[str]
    mark: bytes = b""
    newline: str = "\n"  # the ending of most lines, which new ones get
    ends_in_newline: bool = True
    is_unicode: bool = True  # otherwise the bytes that are not UTF-8 are carried as surrogates

    @functools.cached_property
    def trimmed(self) -> list[str]:
        """The lines as tags compare them."""
        return [line.rstrip(" \t\r") for line in self.lines]

    @functools.cached_property
    def trimmed_source(self) -> str:
        return "\n".join([*self.trimmed, ""] if self.ends_in_newline else self.trimmed)

    @property
    def source(self) -> str:
        return "\n".join(self.lines)

    def line(self, number: int) -> str:
        return self.lines[number - 1].removesuffix("\r")

    def fitted(self, lines: list[str], name: str) -> list[str]:
        """New lines, with this file's ending."""
        if not self.is_unicode and not all(line.isascii() for line in lines):
            raise ToolError(
                f"{name} is not UTF-8 and does not say what it is, so only ASCII text can be put into it; "
                "convert it first, with iconv for one"
            )
        if any("\0" in line or _SURROGATE.search(line) for line in lines):
            raise ToolError(f"the text for {name} holds a NUL or half of a surrogate pair")
        ending = "\r" if self.newline == "\r\n" else ""
        return [line + ending for line in lines]

    def with_lines(self, lines: list[str]) -> "Text":
        """What reading the file back would give."""
        ends_blank = bool(lines) and not lines[-1].removesuffix("\r")
        return replace(self, lines=lines, ends_in_newline=self.ends_in_newline or ends_blank or not lines)

    def encode(self) -> bytes:
        separator = "\r" if self.newline == "\r" else "\n"
        text = separator.join([*self.lines, ""])
        if not self.ends_in_newline:
            text = text[:-1].removesuffix("\r") if self.newline == "\r\n" else text[:-1]
        return self.mark + text.encode(_MARKS[self.mark], "surrogateescape")


def decode(data: bytes, name: str) -> Text:
    mark = next(mark for mark in _MARKS if data.startswith(mark))
    try:
        text, is_unicode = data[len(mark) :].decode(_MARKS[mark]), True
    except UnicodeDecodeError as error:
        if _MARKS[mark] != "utf-8":
            raise NotText(f"{name} is not valid {error.encoding}") from error
        text, is_unicode = data[len(mark) :].decode(errors="surrogateescape"), False
    if "\0" in text:
        raise NotText(f"{name} is binary, or UTF-16 with no byte order mark ({size_of(len(data))})")
    newline = _newline_of(text)
    lines = text.split("\r" if newline == "\r" else "\n")
    if not lines[-1]:
        return Text(lines[:-1], mark, newline, True, is_unicode)
    if newline == "\r\n":
        lines[-1] += "\r"
    return Text(lines, mark, newline, False, is_unicode)


def _newline_of(text: str) -> str:
    if "\r" not in text:
        return "\n"
    if "\n" not in text:
        return "\r"
    return "\r\n" if 2 * text.count("\r\n") >= text.count("\n") else "\n"


def split(text: str) -> list[str]:
    """The lines of a text that is not a file. `splitlines` would also break at form feeds."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def showable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path.name} is not an ordinary file")
    if status.st_size > limit:
        raise ToolError(f"{path.name} is {size_of(status.st_size)}; the limit is {size_of(limit)}")
    return path.read_bytes()


def load(path: Path) -> Text:
    return decode(read_bytes(path), path.name)
