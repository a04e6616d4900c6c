"""Putting secrets back into a shell line, if nothing in it can take them off the machine."""

import re
import shlex
from collections.abc import Callable, Iterator

from sidecar import syntax
from sidecar.errors import SidecarError
from sidecar.features.secrets.placeholders import MARK, PATTERN
from sidecar.features.secrets.rules import rules

type Escape = Callable[[str], str]
type Spell = Callable[[str, Escape], str]  # the text for a placeholder, escaped for the program that reads it

_SOCKET = re.compile(r"^/dev/(?:tcp|udp|.*\{)")  # bash opens these itself
_IN_A_FOLDER = re.compile(r"(?:~|\$\{?(?:HOME|PWD|TMPDIR)\}?|/?(?!dev/)[\w.-]+)/")
_SED_VALUED = ("-e", "--expression", "-f", "--file")
_SED_ADDRESS = r"(?:\d++|\$|/(?:[^\\/\n]|\\.)*+/I?)"
_SED_COMMAND = re.compile(
    rf"""[\s;}}]*+(?P<address>(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?)[ !]*+
    (?:s(?P<mark>[^\w\s\\])(?P<old>(?:\\.|(?!(?P=mark))[^\\])*+)(?P=mark)
        (?P<new>(?:\\.|(?!(?P=mark))[^\\])*+)(?P=mark)[gpiI\d]*+(?![ew])
      |[aic](?P<text>(?:[^\\\n]|\\.)*+)
      |[dpq{{]|\Z)""",
    re.VERBOSE | re.DOTALL,
)


class Withheld(SidecarError):
    """A secret is not put back. The message is for the model."""


def restored(line: str, spell: Spell) -> str:
    found = syntax.commands(line)
    if len(found) == 1 and (script := syntax.inline_script(found[0].argv)) and not found[0].redirects:
        return shlex.join(restored(word, spell) if word == script else word for word in found[0].argv)
    return syntax.place(line, values_for(line, spell))


def values_for(line: str, spell: Spell) -> list[tuple[int, int, str]]:
    """Where each placeholder stands, and what goes there before the shell's own quoting."""
    values = {}
    for command in syntax.commands(line):
        documents: list[tuple[syntax.Word, list[Escape]]] = [
            (each.target, []) for each in command.redirects if each.operator.startswith("<<")
        ]
        for word, escapes in [*_words(command), *documents]:
            for index, match in enumerate(PATTERN.finditer(line, word.start, word.end)):
                values[match.span()] = spell(match[0], escapes[index] if index < len(escapes) else str)
    if len(values) != len(PATTERN.findall(line)):
        raise Withheld("a secret can only be an argument or a here-document")
    return sorted((*span, value) for span, value in values.items())


def _words(command: syntax.Command) -> Iterator[tuple[syntax.Word, list[Escape]]]:
    """Each argument, with how its program needs each of its placeholders escaped."""
    argv = command.argv
    program = re.sub(r"^(?:/usr)?/bin/", "", argv[0]) if argv else ""
    if command.assignments or argv[:2] == ["printf", "-v"]:
        raise Withheld("the command sets a variable")
    if argv and program not in rules().local_programs:
        raise Withheld(f"the command runs {program}")
    for target in (each.target for each in command.redirects if not each.operator.startswith("<<")):
        if _SOCKET.search(target.text):
            raise Withheld("the command opens a network connection")
        if not (target.is_literal or _IN_A_FOLDER.match(target.text)):
            raise Withheld(f"{target.text} might not be a local file; spell its path out")
    given = syntax.split(argv[1:], _SED_VALUED if program == "sed" else ())
    scripts = _sed_scripts(given) if program == "sed" else {}
    for index, word in enumerate(command.words[1:], 1):
        escape: Escape = str
        if program == "printf" and index == 1 + (argv[1] == "--"):
            escape = _for_printf
        elif program == "echo" and re.fullmatch(r"-n?en?", argv[1]):
            escape = _backslashed("\\")
        elif program == "grep" and not given.has("-F", "--fixed-strings"):
            escape = _for_pattern("")
        in_script = next((each for script, each in scripts.items() if word.text.endswith(script)), None)
        yield word, in_script or [escape] * word.text.count(MARK)


def _sed_scripts(given: syntax.Arguments) -> dict[str, list[Escape]]:
    if given.has("-f", "--file"):
        raise Withheld("sed would take its script from a file")
    scripts = given.values("-e", "--expression") or list(filter(None, given.operands))[:1]  # BSD has `-i ''`
    return {script: list(_sed_escapes(script)) for script in scripts}


def _sed_escapes(script: str) -> Iterator[Escape]:
    """Only commands that edit text are read: sed's `e` would run a program."""
    position = 0
    while position < len(script):
        if (command := _SED_COMMAND.match(script, position)) is None:
            raise Withheld("the sed script does more than s, a, i, c, d and p")
        mark = command["mark"] or ""
        escapes = {
            "address": _for_pattern("/"),
            "old": _for_pattern(mark),
            "new": _backslashed(f"\\&{mark}"),
            "text": _backslashed("\\"),
        }
        for part, escape in escapes.items():
            yield from (escape for _ in PATTERN.finditer(command[part] or ""))
        position = command.end()


def _backslashed(special: str) -> Escape:
    return lambda value: "".join(f"\\{each}" if each in special else each for each in value)


def _for_printf(value: str) -> str:
    return _backslashed("\\")(value).replace("%", "%%")


def _for_pattern(delimiter: str) -> Escape:
    """Brackets make a character plain in basic and extended expressions alike."""
    special = ".*+?(){}|$[" + delimiter.strip("^")
    return lambda value: "".join(
        f"[{each}]" if each in special else each for each in _backslashed("\\^")(value)
    )
