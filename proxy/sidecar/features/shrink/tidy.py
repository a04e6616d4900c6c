"""Clean-ups that take nothing from what an output says."""

import operator
import re
from itertools import compress, groupby

from sidecar.conversation import Call
from sidecar.features.shrink.lines import Line, key_errors, size, texts_of
from sidecar.features.shrink.rules import pattern, rules

_OPENCODE_START = re.compile(r"(?:<path>.*\n<type>file</type>\n<content>|<file>)\n\d+[:|] ")
_OPENCODE_NUMBER = re.compile(r"^0{0,4}(\d{1,7})[:|] ", re.MULTILINE)
_PADDED_NUMBER = re.compile(r"^ {0,5}(\d{1,7})[\t→]", re.MULTILINE)
_NUMBERED_BLANK = re.compile(r"(?<=\n)\d{1,7}\t(?=\n)")
_ROUTINE_CHARS = 250
_MARKER_CHARS = 100  # a count and the notice that it calls for


def as_last_drawn(text: str) -> str:
    """Of a line that was drawn over, only its last state and any errors. No row moves."""
    return "\n".join([_last_drawn(line) for line in text.split("\n")]) if "\r" in text else text


def _last_drawn(line: str) -> str:
    *earlier, last = line.rstrip("\r").split("\r")
    return "\r".join([*filter(pattern(rules().error.pattern).search, earlier), last])


def is_numbered_read(call: Call, text: str) -> bool:
    """Whether the numbers are Claude Code's or OpenCode's. Any others may be the file's own text."""
    if "filePath" in call.args:
        return bool(_OPENCODE_START.match(text))
    return call.name == "Read" and "file_path" in call.args and bool(_PADDED_NUMBER.match(text))


def plain_numbers(text: str) -> str:
    """Line numbers as a number and a tab, without the padding or the arrow."""
    return (_OPENCODE_NUMBER if _OPENCODE_START.match(text) else _PADDED_NUMBER).sub("\\1\t", text)


def bare_blank_lines(text: str) -> str:
    """An empty line needs no number: its neighbours have theirs."""
    return _NUMBERED_BLANK.sub("", text)


def count_repeats(lines: list[Line]) -> list[Line]:
    texts = texts_of(lines)
    if not any(compress(texts, map(operator.eq, texts, texts[2:]))):
        return lines
    counted = []
    for text, group in groupby(lines, key=lambda line: line[1]):
        first, *rest = group
        counted.append(first)
        if text.strip() and len(rest) > 1 and size(rest) > _MARKER_CHARS:
            counted.append((rest[0][0], f"[… the same line {len(rest)} more times]"))
        else:
            counted += rest
    return counted


def count_routine(lines: list[Line]) -> list[Line]:
    """A run of passing tests or of progress becomes its first line, a count and its last line."""
    least = rules().routine_run
    if not any(map(_is_routine, lines[least - 1 :: least])):  # every run holds one of these
        return lines
    routine = {at for at, line in enumerate(lines) if _is_routine(line)} - set(key_errors(lines))
    counted = []
    for is_run, places in groupby(range(len(lines)), key=routine.__contains__):
        run = [lines[at] for at in places]
        if is_run and len(run) >= least:
            run[1:-1] = [(run[1][0], f"[… {len(run) - 2} more passing or progress lines]")]
        counted += run
    return counted


def _is_routine(line: Line) -> bool:
    return len(line[1]) <= _ROUTINE_CHARS and bool(pattern(rules().routine).match(line[1]))
