"""Following a placeholder through a shell line: who gets the secret, and how it must be spelled for them."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from sidecar import jsonio, syntax
from sidecar.features.secrets import destinations, quoting
from sidecar.features.secrets.destinations import programs
from sidecar.features.secrets.quoting import Spot, Withheld
from sidecar.redaction import PATTERN
from sidecar.redaction.sources import located, with_folders
from sidecar.redaction.vault import Hidden

type Escape = Callable[[str], str]

_SOCKET = re.compile(r"^/dev/(?:tcp|udp|.*\{)")  # bash opens these itself
_INSTALLED = re.compile(r"(?:(?:/usr(?:/local)?|/opt/homebrew)?/s?bin/)?[^/]+")
_VERBOSE = re.compile(r"-[a-zA-Z]*v|--verbose|--trace|--debug")
_SETTERS = ("export", "declare", "local", "readonly", "read", "set")
_LOGIN_OPTIONS = (
    "-H",
    "--header",
    "-u",
    "--user",
    "-a",
    "--auth",
    "--oauth2-bearer",
    "--password",
    "--token",
)
_LOGIN_FIELD = re.compile(r"(?:^|[?&])(?:token|access_token|client_secret|private_token)=\Z|://[^\s/]*\Z")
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


class Restorer(Protocol):
    home: Path

    def hidden_for(self, placeholder: str) -> Hidden | None: ...
    def held_by(self, path: Path) -> str: ...
    def check_file(self, placeholder: str, path: Path) -> None: ...
    def check_host(self, placeholder: str, host: str, *, is_login: bool) -> None: ...
    def flag_use(self, placeholder: str, receiver: str) -> None: ...
    def remember(self, placeholder: str, spelling: str) -> str: ...


@dataclass(frozen=True, slots=True)
class _Use:
    """A placeholder in a word, as its program reads it."""

    before: str
    after: str
    escape: Escape = str
    is_pattern: bool = False  # it is looked for, not written


def restored(line: str, folder: Path, restorer: Restorer, *, is_captured: bool = False) -> str:
    found = syntax.commands(line)
    if len(found) == 1 and (script := syntax.inline_script(found[0].argv)) and not found[0].redirects:
        inner = restored(script, folder, restorer, is_captured=is_captured)
        return shlex.join(inner if word == script else word for word in found[0].argv)
    for command, here in with_folders(found, folder, restorer.home):
        for word in () if command.captured else (*command.assignments, *command.words):
            for text in (each.text for each in word.substitutions() if PATTERN.search(each.text)):
                if here and text.startswith("$(") and line.count(text) == 1:
                    line = line.replace(text, f"$({restored(text[2:-1], here, restorer, is_captured=True)})")
    return syntax.place(line, values_for(line, folder, restorer, is_captured=is_captured))


def values_for(
    line: str, folder: Path, restorer: Restorer, *, is_captured: bool = False
) -> list[tuple[int, int, str]]:
    """Where each placeholder stands, and what goes there before the shell's own quoting."""
    steps = list(with_folders(syntax.commands(line), folder, restorer.home))
    values: dict[tuple[int, int], str] = {}
    for index, (command, _) in enumerate(steps):
        if any(PATTERN.search(each.target.text) for each in command.redirects if ">" in each.operator):
            raise Withheld("it is in a file's name")
        for word, uses in () if command.captured else _uses(command):
            for match, use in zip(PATTERN.finditer(line, word.start, word.end), uses, strict=False):
                if (hidden := restorer.hidden_for(match[0])) is None:
                    values[match.span()] = match[0]
                    continue
                files = _Route(match[0], word, use, restorer, is_captured).follow(steps, index)
                text = _spelled(hidden, use, command, files, restorer)
                values[match.span()] = restorer.remember(match[0], use.escape(text))
    if len(values) != len(PATTERN.findall(line)):
        raise Withheld("a secret can only be an argument, a variable's value or a here-document")
    return sorted((*span, value) for span, value in values.items())


@dataclass(frozen=True, slots=True)
class _Route:
    """The way of one secret through a line."""

    placeholder: str
    word: syntax.Word
    use: _Use
    restorer: Restorer
    is_captured: bool  # the line is inside `$(…)`

    def follow(self, steps: list[tuple[syntax.Command, Path | None]], index: int) -> list[Path]:
        """Has each receiver checked, and gives the files that get the text as it stands."""
        command, later = steps[index][0], steps[index + 1 :]
        is_variable = command.runs[:1] in ([], *([name] for name in _SETTERS)) or command.argv[:2] == [
            "printf",
            "-v",
        ]
        if is_variable and not later:
            self.restorer.flag_use(self.placeholder, "a shell variable, for any later command")
        if is_variable:
            receivers = later
        else:
            receivers = [steps[index], *takewhile(lambda step: command.piped_out and step[0].piped_in, later)]
        files: list[Path] = []
        is_verbatim, is_printed = not is_variable, True
        for receiver, folder in receivers:
            name = self._program(receiver)
            if is_variable and name in ("mkdir", "touch", "pwd", "date", "cp", "mv", "rm", *_SETTERS):
                continue
            if name in programs().consuming and "s_client" not in receiver.argv:
                if is_variable:
                    continue
                is_printed = False
                break  # what it prints no longer holds the secret
            if name in programs().printing | programs().filtering or not receiver.words:
                is_verbatim &= name in programs().printing or not receiver.words
                written = list(self._files(receiver, folder))
                files += written * is_verbatim
                for path in written:
                    self._check_file(path, later)
            else:
                self._check_client(receiver, is_login=is_variable or self._is_login(receiver), line=steps)
                is_printed = is_variable or any(map(_VERBOSE.match, receiver.argv))
                if not is_printed:
                    break  # it prints the host's answer
        if is_printed and self.is_captured:
            raise Withheld("it would be the output of `$(…)`; give it to the program itself")
        return files

    def _check_file(self, path: Path, later: list[tuple[syntax.Command, Path | None]]) -> None:
        """And wherever the rest of the line sends or copies it."""
        self.restorer.check_file(self.placeholder, path)
        for command, folder in later:
            if not any(re.split("[/@=]", word)[-1] == path.name for word in command.argv[1:]):
                continue
            if destinations.client_of(command.runs):
                self._check_client(command, is_login=False, line=later)
            elif self._program(command) in programs().printing:
                for copy in self._files(command, folder):
                    self.restorer.check_file(self.placeholder, copy)
            elif command.runs[:1] in (["cp"], ["mv"]) and (
                to := located(command.runs[-1], folder, self.restorer.home)
            ):
                self.restorer.check_file(self.placeholder, to / path.name if to.is_dir() else to)

    @staticmethod
    def _program(command: syntax.Command) -> str:
        """Empty for one of the project's own, which may have any name."""
        name = command.runs[0] if command.runs else ""
        spelt = next((word for word in command.argv if word.rpartition("/")[2] == name), name)
        both = " ".join(command.runs[:2])
        return "" if not _INSTALLED.fullmatch(spelt) else both if both in programs().filtering else name

    def _files(self, command: syntax.Command, folder: Path | None) -> Iterator[Path]:
        names = [each.target.text for each in command.redirects if each.writes_file]
        program, *arguments = command.runs or [""]
        given = syntax.split(arguments, _SED_VALUED if program == "sed" else ())
        if program == "sed":
            _sed_scripts(given)
            is_in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments)
            names += list(filter(None, given.operands))[not given.has("-e", "--expression") :] * is_in_place
        elif program in ("tee", "sqlite3") or (program == "yq" and given.has("-i", "--inplace")):
            names += {"tee": given.operands, "sqlite3": given.operands[:1]}.get(program, given.operands[-1:])
        elif program == "sort":
            names += syntax.split(arguments, ("-o", "--output")).values("-o", "--output")
        for name in names:
            if _SOCKET.search(name):
                self.restorer.flag_use(self.placeholder, "a network connection")
            elif name not in ("/dev/null", "/dev/stdout", "/dev/stderr") and not self.use.is_pattern:
                path = located(name, folder, self.restorer.home)
                if path is None or re.search(r"[$`*?]", str(path)) or PATTERN.search(name):
                    raise Withheld(f"it is not clear which file {name} is; spell its path out")
                yield path

    def _check_client(
        self, command: syntax.Command, *, is_login: bool, line: list[tuple[syntax.Command, Path | None]]
    ) -> None:
        if not self._program(command) or (found := destinations.client_of(command.runs)) is None:
            self.restorer.flag_use(self.placeholder, f"{command.argv[0]}, which could send it anywhere")
            return
        wrappers = command.argv[: len(command.argv) - len(command.runs)]
        exported = (word for each, _ in line if each.argv[:1] == ["export"] for word in each.argv)
        # Any variable may be exported, but only a client's own tells it where to go.
        own = (word for word in exported if re.match(r"(?i)(?:pg|mysql_|gh_|gitlab_)host=|\w+_proxy=", word))
        variables = [*(word.text for word in command.assignments), *wrappers, *own]
        for host in sorted(destinations.hosts_of(*found, variables)):
            self.restorer.check_host(self.placeholder, host, is_login=is_login)

    def _is_login(self, command: syntax.Command) -> bool:
        """Whether it proves who is asking, and is not a part of what is said."""
        if self.word in command.assignments or "login" in command.runs[1:3]:
            return True
        if self.word not in command.words:
            return False
        at = command.words.index(self.word)
        is_address = re.match(r"\w+://", self.word.text) and command.runs[0] in ("curl", "wget", "git")
        before = re.sub(r"^-[a-zA-Z]+(?=[Hu]$)", "-", command.argv[at - 1])  # the last of `-sSH`
        is_option = before in _LOGIN_OPTIONS or self.word.text.startswith((*_LOGIN_OPTIONS, "http.extra"))
        is_wrappers = at < len(command.argv) - len(command.runs)
        is_field = command.runs[0] in ("curl", "wget") and _LOGIN_FIELD.search(self.use.before)
        return bool(is_address or is_option or is_wrappers or is_field)


def _spelled(
    hidden: Hidden, use: _Use, command: syntax.Command, files: list[Path], restorer: Restorer
) -> str:
    if use.is_pattern:
        return quoting.as_read(hidden)
    spots = [
        Spot(str(path), use.before, use.after, restorer.held_by(path), may_requote=False) for path in files
    ]
    if len(spellings := {quoting.spelled(hidden, spot)[0] for spot in spots}) > 1:
        raise Withheld("those files need it quoted in different ways; write them one by one")
    return (
        spellings.pop() if spellings else _as_argument(hidden, use, command.runs[0] if command.runs else "")
    )


def _as_argument(hidden: Hidden, use: _Use, program: str) -> str:
    """An argument may have a syntax of its own: a URL, JSON, SQL or a script."""
    if (in_url := quoting.for_url(hidden, use.before, use.after)) is not None:
        return in_url
    value = quoting.meant(hidden)
    if re.match(r'\s*[{\[]\s*["{]', use.before):
        return jsonio.dumps(value).decode()[1:-1]
    if program in ("curl", "wget") and re.fullmatch(r"(?:[\w.-]+=[^&]*&)*[\w.-]+=", use.before):
        if use.escape is str and re.search(r"[&+%]", value):
            raise Withheld("it holds characters that form data gives a meaning to; use --data-urlencode")
        return value
    is_script = program in syntax.arguments.SHELLS or program in ("ssh", "eval")
    if is_script and shlex.quote(value) != value:
        raise Withheld(
            "it holds special characters, and a second shell would read it; give it to the program itself"
        )
    name = "query.sql" if program in ("psql", "mysql", "mariadb", "sqlite3") else "argument"
    return quoting.spelled(hidden, Spot(name, use.before, use.after, may_requote=False))[0]


def _uses(command: syntax.Command) -> Iterator[tuple[syntax.Word, list[_Use]]]:
    """Each word that may hold placeholders, with how its program reads them."""
    for word in (*command.assignments, *(each.target for each in command.redirects if "<" in each.operator)):
        yield word, list(_in_text(word.text))
    argv = command.runs or [""]
    program, first = argv[0], len(command.words) - len(argv)
    given = syntax.split(argv[1:], _SED_VALUED if program == "sed" else ())
    scripts = _sed_scripts(given) if program == "sed" and PATTERN.search(" ".join(argv)) else {}
    form = 1 + (argv[1:2] == ["--"])
    for index, word in enumerate(command.words, -first):
        text = word.text
        if not PATTERN.search(text):
            continue
        if in_script := next((uses for script, uses in scripts.items() if text.endswith(script)), None):
            yield word, in_script
        elif program == "printf" and index == form:
            yield word, list(_in_text(text.replace("\\n", "\n"), _for_printf))
        elif program == "printf" and index - form < len(
            pieces := argv[form].replace("\\n", "\n").split("%s")
        ):
            around = "0".join(pieces[: index - form]), "0".join(pieces[index - form :])
            yield word, list(_in_text(around[0] + text + around[1]))[len(PATTERN.findall(around[0])) :]
        elif program == "echo" and re.fullmatch(r"-n?en?", argv[1]):
            yield word, list(_in_text(text.replace("\\n", "\n"), _backslashed("\\")))
        elif program in ("grep", "rg"):
            escape = (
                str if given.has("-F", "--fixed-strings") else for_pattern("", is_posix=program == "grep")
            )
            yield word, list(_in_text(text, escape, is_pattern=True))
        elif argv[index - 1] in ("--data-urlencode", "-F", "--form-string") and program == "curl":
            yield word, list(_in_text(text, _backslashed("")))
        else:
            yield word, list(_in_text(text))


def _in_text(text: str, escape: Escape = str, *, is_pattern: bool = False) -> Iterator[_Use]:
    for match in PATTERN.finditer(text):
        yield _Use(text[: match.start()], text[match.end() :], escape, is_pattern)


def _sed_scripts(given: syntax.Arguments) -> dict[str, list[_Use]]:
    if given.has("-f", "--file"):
        raise Withheld("sed would take its script from a file")
    scripts = given.values("-e", "--expression") or list(filter(None, given.operands))[:1]  # BSD has `-i ''`
    return {script: list(_sed_uses(script)) for script in scripts}


def _sed_uses(script: str) -> Iterator[_Use]:
    """Only commands that edit text are read: sed's `e` would run a program."""
    position = 0
    while position < len(script):
        if (command := _SED_COMMAND.match(script, position)) is None:
            raise Withheld("the sed script does more than s, a, i, c, d and p")
        mark = command["mark"] or ""
        yield from _in_text(command["address"] or "", for_pattern("/"), is_pattern=True)
        yield from _in_text(command["old"] or "", for_pattern(mark), is_pattern=True)
        yield from _in_text(command["new"] or "", _backslashed(f"\\&{mark}"))
        yield from _in_text(command["text"] or "", _backslashed("\\"))
        position = command.end()


def _backslashed(special: str) -> Escape:
    return lambda value: "".join(f"\\{each}" if each in special else each for each in value)


def _for_printf(value: str) -> str:
    return _backslashed("\\")(value).replace("%", "%%")


def for_pattern(delimiter: str = "", *, is_posix: bool = True) -> Escape:
    """Brackets make a character plain in basic and extended expressions alike."""
    special = ".*+?(){}|$[" + delimiter.strip("^")
    if not is_posix:
        return _backslashed(f"{special}]\\^")
    return lambda value: "".join(
        f"[{each}]" if each in special else each for each in _backslashed("\\^")(value)
    )
