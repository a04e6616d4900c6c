"""Following the agent's output: the modes that it has put the terminal in, and the title that it has set."""

import re
from collections.abc import Callable

MAX_SEQUENCE_BYTES = 2048  # a longer one, such as an image, is passed on as it comes
_FOLLOWED = re.compile(
    rb"""\x1b(?: \[\?(?P<modes>[\d;]{1,64})(?P<switch>[hl])
               | \[(?P<kitty>[<>=])(?P<count>\d{0,4})(?:;\d)?u
               | (?P<other_keys>\[>4(?:;\d)?m)
               | (?P<margins>\[[\d;]{0,12}r)
               | \][02];(?P<title>[^\x07\x1b]{0,%d})(?:\x07|\x1b\\) )"""
    % MAX_SEQUENCE_BYTES,
    re.VERBOSE,
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[ -/]*|[\]PX^_][^\x07\x1b]*\x1b?)\Z")
_STRING_END = re.compile(rb"[\x07\x1b]")
_CUT_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")

_CURSOR_KEYS, _WRAP, _CURSOR, _PASTE, _SYNCHRONISED = 1, 7, 25, 2004, 2026
_ALTERNATE_SCREENS = (47, 1047, 1049)
_REPORTS = (9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2031, 2048)  # mouse, focus, theme and size
_PLAIN = {_WRAP: True, _CURSOR: True} | dict.fromkeys((_CURSOR_KEYS, _PASTE, _SYNCHRONISED, *_REPORTS), False)
_FOR_DIALOG = _PLAIN | {_CURSOR: False, _PASTE: True}
_PLAIN_OTHER_KEYS = (b"\x1b[>4m", b"\x1b[>4;0m")
_NO_MARGINS = b"\x1b[r"


class Screen:
    def __init__(self, retitle: Callable[[str], bytes] | None = None) -> None:
        """`retitle` gets each title that the agent sets, and gives the bytes to send in its place."""
        self._retitle = retitle
        self._modes = dict(_PLAIN)
        self._alternate: int | None = None  # the mode with which the agent entered the alternate screen
        self._kitty_depth = {False: 0, True: 0}  # each screen has a stack of its own
        self._uses_kitty = False
        self._other_keys = _PLAIN_OTHER_KEYS[0]
        self._margins = _NO_MARGINS
        self._held = b""
        self._in_long_string = False
        self._last_bytes = b""

    @property
    def can_interject(self) -> bool:
        """Whether the output so far ends between sequences, and between characters."""
        return not self._in_long_string and not _CUT_CHARACTER.search(self._last_bytes)

    def feed(self, data: bytes) -> bytes:
        """The bytes to show now. The start of a sequence waits for its end, as it would in the terminal."""
        data, self._held = self._held + data, b""
        self._in_long_string = self._in_long_string and not _STRING_END.search(data)
        last_two_escapes = data.rfind(b"\x1b", 0, max(data.rfind(b"\x1b"), 0))
        if unfinished := _UNFINISHED.search(data, max(last_two_escapes, 0)):
            if len(unfinished[0]) <= MAX_SEQUENCE_BYTES:
                data, self._held = data[: unfinished.start()], unfinished[0]
            else:
                self._in_long_string = True
        self._last_bytes = (self._last_bytes + data[-3:])[-3:]
        return _FOLLOWED.sub(self._follow, data)

    def _follow(self, found: re.Match[bytes]) -> bytes:
        if found["modes"]:
            for mode in map(int, filter(None, found["modes"].split(b";"))):
                if mode in _ALTERNATE_SCREENS:
                    self._alternate = mode if found["switch"] == b"h" else None
                elif mode in self._modes:
                    self._modes[mode] = found["switch"] == b"h"
        elif found["kitty"]:
            self._uses_kitty = True
            screen = self._alternate is not None
            change = {b">": 1, b"<": -int(found["count"] or 1), b"=": 0}[found["kitty"]]
            self._kitty_depth[screen] = max(self._kitty_depth[screen] + change, 0)
        elif found["other_keys"]:
            self._other_keys = found[0]
        elif found["margins"]:
            self._margins = found[0]
        elif self._retitle:
            return self._retitle(found["title"].decode(errors="replace"))
        return found[0]

    def open_dialog(self) -> bytes:
        """To the alternate screen, with a plain keyboard and no mouse."""
        return b"".join(
            (
                b"" if self._alternate else b"\x1b[?1049h",
                b"\x1b[>0u" if self._uses_kitty else b"",
                self._plain_other_keys(),
                _switches(self._modes, _FOR_DIALOG),
                _NO_MARGINS + b"\x1b[m",
            )
        )

    def close_dialog(self) -> bytes:
        return b"".join(
            (
                b"\x1b[H\x1b[J",
                b"" if self._margins == _NO_MARGINS else self._margins,
                b"\x1b[<u" if self._uses_kitty else b"",
                self._other_keys if self._plain_other_keys() else b"",
                b"" if self._alternate else b"\x1b[?1049l",
                _switches(_FOR_DIALOG, self._modes),
            )
        )

    def finish(self) -> bytes:
        """The last of the output, and the undoing of whatever the agent has left switched on."""
        return b"".join(
            (
                self._held,
                self._pop_kitty(True) + b"\x1b[?%dl" % self._alternate if self._alternate else b"",
                self._pop_kitty(False),
                self._plain_other_keys(),
                b"" if self._margins == _NO_MARGINS else b"\x1b7" + _NO_MARGINS + b"\x1b8",
                _switches(self._modes, _PLAIN),
            )
        )

    def _pop_kitty(self, screen: bool) -> bytes:
        return b"\x1b[<%du" % self._kitty_depth[screen] if self._kitty_depth[screen] else b""

    def _plain_other_keys(self) -> bytes:
        return b"" if self._other_keys in _PLAIN_OTHER_KEYS else _PLAIN_OTHER_KEYS[0]


def _switches(now: dict[int, bool], wanted: dict[int, bool]) -> bytes:
    return b"".join(
        b"\x1b[?%d%b" % (mode, b"h" if on else b"l") for mode, on in wanted.items() if now[mode] != on
    )
