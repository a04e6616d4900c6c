"""How a shell turns words into arguments."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sidecar.features.guard import globs, marks
from sidecar.features.guard.scene import Scene
from sidecar.features.guard.shell import Shell
from sidecar.syntax import Word
from sidecar.syntax.grammar import ASSIGNMENT
from sidecar.syntax.line import MAX_CHARS
from sidecar.syntax.tree import Array, Part, Substitution, Text, Unreadable, Variable

_MAX_BRACES = 256
_OPEN, _COMMA, _CLOSE = "\ufdd9", "\ufdda", "\ufddb"  # braces that are not quoted
_LIVE = str.maketrans("{,}", _OPEN + _COMMA + _CLOSE)
_INERT = str.maketrans(_OPEN + _COMMA + _CLOSE, "{,}")
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*+){_CLOSE}")
_TILDE = re.compile(r"(\w+=)?~([\w+-]*)(?=/|$)")
_NUMBERS = ("$", "!", "?", "#", "RANDOM", "BASHPID", "PPID", "UID", "EUID", "SECONDS")
_NAMED_TEMP = re.compile(r"\$\{?TMPDIR\}?/?[\w.]")


@dataclass(frozen=True, slots=True)
class Expander:
    shell: Shell
    scene: Scene
    substitute: Callable[[Substitution], str]

    def arguments(self, words: Iterable[Word]) -> list[str]:
        """Globs stay as they are."""
        found = []
        for word in words:
            is_quoted = any(
                part.quoting != "bare" if isinstance(part, Text) else _is_quoted(part) for part in word.parts
            )
            for text in _alternatives(self._joined(word, splits=True)):
                text = self._tilde(text) if word.text.startswith("{") else text  # as in `{a,~/b}`
                fields = [field for field in text.split(marks.BREAK) if field]
                found += fields or [""] * is_quoted
        return found or [word.text for word in words if not word.parts]

    def text(self, word: Word) -> str:
        return self._joined(word, splits=False).replace(marks.BREAK, " ")

    def assignments(self, words: Iterable[Word]) -> dict[str, str]:
        values: dict[str, str] = {}
        for word in words:
            if found := ASSIGNMENT.match(word.text):
                expander = replace(self, shell=self.shell.setting(values))
                value = expander._joined(word, splits=False).partition("=")[2]
                values[found[1]] = expander._known(found[1], "") + value if found[3] else value
        return values

    def _joined(self, word: Word, *, splits: bool) -> str:
        pieces, size = [], 0
        for index, part in enumerate(word.parts):
            piece = self._part(part, word)
            if isinstance(part, Text) and part.quoting == "bare":
                piece = self._tilde(piece) if index == 0 and "~" in piece else piece
                piece = piece.translate(_LIVE) if splits else piece
            elif splits and not isinstance(part, Text) and not _is_quoted(part):
                piece = re.sub(r"\s+", marks.BREAK, piece)
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARS:
                raise Unreadable("it builds too much text")
        return "".join(pieces)

    def _part(self, part: Part, word: Word) -> str:
        match part:
            case Text():
                return part.text
            case Array():
                return marks.BREAK + marks.BREAK.join(self.arguments(part.items))
            case Substitution():
                return self.substitute(part).rstrip("\n")
        # Unset, `$TMPDIR/build` is a harmless miss, but `$TMPDIR/*` is everything.
        unset = "/tmp/" if part.name == "TMPDIR" and _NAMED_TEMP.match(word.text) else marks.UNKNOWN
        return self._variable(part, self._known(part.name, unset))

    def _variable(self, variable: Variable, value: str) -> str:
        operand = self.text(variable.operand) if variable.operand else ""
        match variable.operator.lstrip(":"):
            case "-" | "=":
                return operand if value in ("", marks.UNKNOWN) and (operand or not value) else value
            case "+":
                return operand if value else ""
            case "%" if operand == "/*":
                return value.rpartition("/")[0] or value
            case "##" if operand == "*/":
                return value.rpartition("/")[2]
            case "%" | "%%" if not globs.GLOB.search(operand):
                return value.removesuffix(operand)
            case "#" | "##" if not globs.GLOB.search(operand):
                return value.removeprefix(operand)
            case "" | "?":
                return "0" if variable.text.startswith("$((") else value
        return marks.derived(value)

    def _known(self, name: str, otherwise: str) -> str:
        """A variable that we have not seen may have been set by an earlier call."""
        if name in self.shell.variables:
            return self.shell.variables[name]
        if name in _NUMBERS:
            return "0"
        if name in ("PWD", "OLDPWD", "_"):
            return self.shell.folder if name == "PWD" else otherwise
        home = self.scene.places.home
        usual = {"HOME": home, "USER": home.rpartition("/")[2], "SHELL": "sh"}
        usual |= {"XDG_CONFIG_HOME": f"{home}/.config", "XDG_STATE_HOME": f"{home}/.local/state"}
        return self.scene.env.get(name) or usual.get(name, otherwise)

    def _tilde(self, text: str) -> str:
        if not (found := _TILDE.match(text)):
            return text
        home = self._known("HOME", "")
        folders = {
            "": home,
            "+": self.shell.folder,
            "-": self._known("OLDPWD", marks.UNKNOWN),
            "root": "/root",
        }
        folder = folders.get(found[2], f"{home.rpartition('/')[0]}/{found[2]}")
        return (found[1] or "") + folder + text[found.end() :]


def _is_quoted(part: Part) -> bool:
    return isinstance(part, Variable | Substitution) and part.quoted


def _alternatives(text: str) -> list[str]:
    """Brace expansion. A range stays one word, which does as well as its members."""
    done: list[str] = []
    waiting = [text]
    for _ in range(_MAX_BRACES * 2):
        if not waiting:
            return done
        text = waiting.pop()
        found = next((found for found in _BRACES.finditer(text) if _COMMA in found[1]), None)
        if found is None:
            done.append(text.translate(_INERT))
        else:
            choices = reversed(found[1].split(_COMMA, _MAX_BRACES * 2))
            waiting += [text[: found.start()] + choice + text[found.end() :] for choice in choices]
            if len(waiting) * len(text) > MAX_CHARS:
                break
    raise Unreadable(f"its braces make more than {_MAX_BRACES} words")
