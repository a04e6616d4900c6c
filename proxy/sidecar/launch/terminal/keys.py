"""What the bytes from a keyboard mean, in the classic encoding, xterm's modifyOtherKeys and kitty's protocol.

A key that types text is named by that text. Others have names such as enter, up, f5, ctrl-c and alt-x.
"""

import codecs
import re
from typing import NamedTuple

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_TOKEN = re.compile(
    r"""\x1b\[M[\s\S]{3}                                # a mouse report, in the oldest form
      | \x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)           # the terminal's answer to a query
      | \x1b[\[O](?P<parameters>[0-?]*[ -/]*)(?P<final>[@-~])
      | (?P<cut>\x1b\[[0-?]{0,32}\Z)                    # the rest comes with the next read
      | (?P<alt>\x1b)?(?P<character>[^\x1b]) | \x1b""",
    re.VERBOSE,
)
_PARAMETERS = re.compile(r"(\d{0,7})(?::[\d:]*)?(?:;(\d{0,3})(?::(\d))?(?:;(\d{0,7})[\d:]*)?)?")
_BY_CODE = {
    8: "backspace",
    9: "tab",
    10: "enter",
    13: "enter",
    27: "escape",
    127: "backspace",
    57414: "enter",
}
_BY_FINAL = {"A": "up", "B": "down", "C": "right", "D": "left", "P": "f1", "Q": "f2", "S": "f4"}
_BY_NUMBER = {5: "page-up", 6: "page-down"} | {
    number: f"f{index}" for index, number in enumerate((11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24), 1)
}
_SHIFT, _ALT, _CTRL, _LOCKS = 1, 2, 4, 64 | 128
_RELEASED = "3"
_MODIFIER_KEYS = range(57441, 57455)


class Key(NamedTuple):
    name: str
    is_pasted: bool = False  # then `name` is the text, of any length

    @property
    def text(self) -> str:
        return self.name if self.is_pasted or len(self.name) == 1 else ""


class Decoder:
    """Leaves out what nobody pressed: key releases, mouse and focus reports, and answers to queries."""

    def __init__(self) -> None:
        self.in_paste = False
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""

    def feed(self, data: bytes) -> list[Key]:
        text, self._rest = self._rest + self._utf8.decode(data), ""
        keys = []
        position = 0
        while position < len(text):
            if self.in_paste:
                pasted, position = self._paste(text, position)
                keys.append(Key(pasted, is_pasted=True))
                continue
            token = _TOKEN.match(text, position)
            assert token is not None
            position = token.end()
            if token[0] == _PASTE_START:
                self.in_paste = True
            elif token["cut"]:
                self._rest = token[0]
            elif name := _name(token):
                keys.append(Key(name))
        return keys

    def _paste(self, text: str, start: int) -> tuple[str, int]:
        if (end := text.find(_PASTE_END, start)) >= 0:
            self.in_paste = False
            return text[start:end], end + len(_PASTE_END)
        if (end := text.rfind("\x1b", start)) >= 0 and _PASTE_END.startswith(text[end:]):
            self._rest = text[end:]
        return text[start : len(text) - len(self._rest)], len(text)


def _name(token: re.Match[str]) -> str | None:
    if token[0] == "\x1b":
        return "escape"
    if token[0] == "\x1bOR":  # as a control sequence, a final R is a cursor report
        return "f3"
    if token["character"]:
        code, modifiers = ord(token["character"]), _ALT if token["alt"] else 0
        if code < 32 and code not in _BY_CODE:
            code, modifiers = ord(chr(code + 64).lower()), modifiers | _CTRL
        return _modified(_BY_CODE.get(code, chr(code)), modifiers)
    if token["final"] and (fields := _PARAMETERS.fullmatch(token["parameters"])) and fields[3] != _RELEASED:
        modifiers = (int(fields[2] or 1) - 1) & ~_LOCKS
        name = _sequence_name(token["final"], int(fields[1] or 0), int(fields[4] or 0))
        return name and _modified(name, modifiers)
    return None


def _sequence_name(final: str, number: int, other_key: int) -> str | None:
    if final == "~" and number == 27:
        final, number = "u", other_key
    if final == "u" and number not in _MODIFIER_KEYS and number <= 0x10FFFF:
        return _BY_CODE.get(number, chr(number))
    return _BY_NUMBER.get(number) if final == "~" else _BY_FINAL.get(final)


def _modified(name: str, modifiers: int) -> str:
    held = {"ctrl-": _CTRL, "alt-": _ALT, "shift-": _SHIFT, "super-": ~(_CTRL | _ALT | _SHIFT)}
    return "".join(prefix for prefix, bits in held.items() if modifiers & bits) + name
