"""Parsing a patch into sections and operations."""

import re
from dataclasses import dataclass, field
from typing import Literal

from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files.text import split

MAX_OPERATIONS = 2_000
ANONYMOUS = ""
Place = Literal["over", "before", "after", "start", "end"]

_HEADER = re.compile(r"\[(?P<path>.+?)(?:#(?P<tag>[0-9A-Fa-f]{4}))?\]")
_OPERATION = re.compile(
    r"(?P<verb>PUT|CUT) +(?:(?P<end>>\$)"
    r"|(?P<side>[<>]?)(?P<first>\d{1,9})(?:(?P<block>\*)|\.=(?P<last>\d{1,9}))?)"
    r"(?:(?P<colon>:)| +@(?P<register>[A-Za-z0-9_-]+))?"
)
_PLACES: dict[str, Place] = {"": "over", "<": "before", ">": "after"}


@dataclass(frozen=True, slots=True)
class Operation:
    written: str
    place: Place
    first: int = 0  # line numbers, in the tagged version
    last: int = 0
    is_block: bool = False
    cuts: bool = False
    body: list[str] | None = None  # None for a cut or a paste
    register: str = ANONYMOUS


@dataclass(slots=True)
class Section:
    path: str
    tag: str | None
    operations: list[Operation] = field(default_factory=list)
    removes: bool = False
    destination: str | None = None


def parse(patch: str) -> list[Section]:
    sections: list[Section] = []
    body: list[str] | None = None
    for number, line in enumerate(split(patch.removeprefix("\ufeff")), 1):
        try:
            if not line.startswith("+"):
                body = _take(line.strip(), sections)
            elif body is None:
                raise ValueError("a body row needs an open `PUT …:` above it; write an empty line as `+`")
            else:
                body.append(line[1:])
        except ValueError as error:
            raise ToolError(f"patch line {number}: {error}\n{line}") from None
    if not sections:
        raise ToolError("the patch is empty; it starts with [path#TAG]")
    if sum(len(section.operations) for section in sections) > MAX_OPERATIONS:
        raise ToolError(f"a patch holds at most {MAX_OPERATIONS:,} operations")
    for section in sections:
        _check(section)
    return sections


def _take(line: str, sections: list[Section]) -> list[str] | None:
    """Add one line that is not a body row. Returns the body that it opens."""
    if not line:
        return None
    if header := _HEADER.fullmatch(line):
        sections.append(Section(header["path"], header["tag"] and header["tag"].upper()))
    elif not sections:
        raise ValueError("a patch starts with [path#TAG], as `read` and `search` print it")
    elif line == "REM":
        sections[-1].removes = True
    elif line.startswith("MV "):
        if sections[-1].destination:
            raise ValueError("a file can be moved only once")
        name = line[3:].strip()
        sections[-1].destination = name[1:-1] if name[0] == name[-1] in "\"'" and len(name) > 2 else name
    else:
        sections[-1].operations.append(operation := _operation(line))
        return operation.body
    return None


def _operation(line: str) -> Operation:
    found = _OPERATION.fullmatch(line)
    if not found:
        raise ValueError(
            "expected `PUT A.=B:`, `PUT <A:`, `PUT >A:`, `CUT A.=B`, `REM`, `MV dest` or a `+text` row "
            "(there are no context rows or `-` rows)"
        )
    first = int(found["first"] or 0)
    last = int(found["last"] or first)
    place = "end" if found["end"] else _PLACES[found["side"]]
    cuts = found["verb"] == "CUT"
    if place != "end" and not 0 < first <= last:
        raise ValueError("lines are numbered from 1, and a range cannot end below its start")
    if cuts and (place != "over" or found["colon"]):
        raise ValueError("CUT takes A, A.=B or A*, and no body")
    if (place != "over" and found["last"]) or (place == "before" and found["block"]):
        raise ValueError("an insert goes at <A, >A, >A* or >$")
    if place == "over" and not (cuts or found["colon"] or found["register"]):
        raise ValueError("to replace lines, end with `:` and give `+` rows, or name a register with @name")
    if place == "before" and first == 1:
        place = "start"
    body: list[str] | None = [] if found["colon"] else None
    return Operation(
        line, place, first, last, bool(found["block"]), cuts, body, found["register"] or ANONYMOUS
    )


def _check(section: Section) -> None:
    if section.removes and (section.operations or section.destination):
        raise ToolError(f"[{section.path}]: REM must be alone in its section")
    if not (section.removes or section.operations or section.destination):
        raise ToolError(f"[{section.path}]: the section has no operation")
    for operation in section.operations:
        if operation.body == []:
            raise ToolError(f"`{operation.written}` has an empty body: give it `+` rows, or delete with CUT")
