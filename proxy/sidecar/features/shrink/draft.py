"""A result on its way to being shorter."""

import re
from collections import Counter
from dataclasses import dataclass, field

from sidecar.actions import kind_of
from sidecar.conversation import Call
from sidecar.display import without_terminal_codes
from sidecar.features.shrink import envelope, lines, tidy
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.references import Margin
from sidecar.features.shrink.rules import FOUND, PRINTED, Kind

_NO_OUTPUT = "(no output)"  # providers refuse an empty text
_SPINNER_CHARS = 100  # more than this that was drawn over counts as cut
_OMP_TAG = re.compile(r"#[0-9A-F]{4}\]?\n[ *>]?\d+[:-]")


@dataclass(slots=True)
class Draft:
    kind: Kind
    head: str
    body: list[Line]
    tail: str
    margin: Margin
    saved: Counter[str] = field(default_factory=Counter)  # characters, by lever
    is_cut: bool = False

    def change(self, body: list[Line], lever: str, *, cuts: bool = True) -> None:
        if body != self.body:
            self.saved[lever] += lines.size(self.body) - lines.size(body)
            self.body, self.is_cut = body, self.is_cut or cuts

    def text(self, notice: str = "") -> str:
        body = lines.join(self.body)
        if self.kind == "read" and self.margin == "numbers":
            body = tidy.bare_blank_lines(body)
        whole = self.head + body + self.tail
        if notice and whole and not whole.endswith("\n"):
            whole += "\n"
        return whole + notice or _NO_OUTPUT


def draft_of(call: Call, text: str, kind: Kind, numbered: bool) -> Draft:
    """The text without boilerplate, colours and padding. `numbered` is known of a shell command."""
    text = envelope.without_guidance(text, only_at_end=kind in ("read", "diff"))  # a file may quote it
    head, body, first_row, tail = envelope.unwrap(text, call.name)
    if kind_of(call.name) == "shell" and kind != "read":
        body = envelope.without_trailer(body)
    margin: Margin = "none"
    is_cut = lines.is_too_long(body)
    if kind in ("read", "receipt", *FOUND) and _OMP_TAG.search(body):
        margin = "anchors"
    elif kind == "read" and (numbered or tidy.is_numbered_read(call, body)):
        margin, body = "numbers", tidy.plain_numbers(body)
    elif kind in FOUND:
        margin = "numbers"
    elif kind == "diff":
        margin = "signs"
    elif kind == "receipt":
        body = envelope.short_receipt(call, body)
    elif kind in PRINTED:
        plain = without_terminal_codes(body)
        body = tidy.as_last_drawn(plain)
        is_cut |= len(plain) - len(body) - plain.count("\r") > _SPINNER_CHARS
    return Draft(kind, head, lines.split(body, first_row), tail, margin, is_cut=is_cut)
