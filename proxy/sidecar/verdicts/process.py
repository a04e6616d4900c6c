"""One program as it would be started: its arguments, the files that it would find, and its rules."""

# ruff: noqa: PTH112, PTH113, PTH123  (pathlib raises on a path that is too long, or not ours to see)

import functools
import itertools
import os.path
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from sidecar.syntax import Arguments, split
from sidecar.syntax.arguments import program_name
from sidecar.verdicts import marks, rules
from sidecar.verdicts.rules import CommandRule
from sidecar.verdicts.situation import Places, absolute, real_path

SOCKETS = ("/dev/tcp/", "/dev/udp/")  # as bash spells them

_MAX_APPENDED = 100_000
_MAX_SCRIPT = 200_000
_MAX_LINE = 2000
_MAX_DOUBTFUL = 5


@dataclass(slots=True)
class Disk:
    places: Places
    written: dict[str, str] = field(default_factory=dict)
    made: set[str] = field(default_factory=set)  # folders
    is_seen: bool = True  # false if the disk is not the one that the line would meet

    def has_folder(self, path: str) -> bool:
        return path in self.made or os.path.isdir(path)

    def make_folder(self, path: str) -> None:
        self.made.add(os.path.normpath(path))

    def written_to(self, path: str) -> str | None:
        return self.written.get(os.path.normpath(path))

    def read(self, path: str) -> str:
        if (known := self.written_to(path)) is not None:
            return known
        if path.startswith(SOCKETS):
            return marks.DOWNLOAD
        if not self.places.is_credential(path):
            return f"{marks.UNKNOWN};{self.statements(path)}" if path.endswith(".sql") else marks.UNKNOWN
        return marks.PICKED if self.places.is_token(path) else marks.SECRET

    def script(self, path: str) -> str:
        """The text of a small file of the project's own; otherwise empty."""
        if not self.is_seen or marks.ANY.search(path) or not self.places.holds_scripts(path):
            return ""
        text = "" if self.written_to(path) is not None else _start_of(path)
        return text if len(text) < _MAX_SCRIPT and "\0" not in text else ""

    def statements(self, path: str) -> str:
        """The start of a file of SQL, wherever it is."""
        return self.written_to(path) or (_start_of(path) if self.is_seen else "")

    def is_throwaway(self, path: str) -> bool:
        return self.places.is_throwaway(real_path(path, follow=True)) and not marks.is_unknown(path)

    def write(self, path: str, text: str, *, appends: bool = False) -> None:
        if appends:
            before = self.read(path)
            text = f"{before if len(before) < _MAX_APPENDED else marks.derived(before)}\n{text}"
        self.written[os.path.normpath(path)] = text


def _start_of(path: str) -> str:
    try:
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_SCRIPT)
    except OSError:
        pass
    return ""


STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

_GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")


@dataclass(frozen=True)
class Process:
    word: str  # the program, as written
    name: str  # `python` for /usr/bin/python3.12; `git reset` for `git -C x reset`
    args: list[str]
    folder: str
    stdin: str
    disk: Disk

    @classmethod
    def of(cls, argv: list[str], folder: str, stdin: str, disk: Disk) -> "Process":
        name = program_name(argv[0]).partition("@")[0]  # as in `npx prisma@latest`
        name, args = rules.usual_name(name.lower() if disk.places.ignores_case else name), argv[1:]
        if name == "git" and (given := split(args, _GIT_VALUED, mixed=False)).operands:
            name, args = f"git {given.operands[0]}", given.operands[1:]
            for target in given.values("-C"):
                folder = absolute(target, folder)
            folder = marks.NOWHERE if given.has("--git-dir", "--work-tree") else folder
        elif client := rules.client_for(argv):  # typed into a database's own prompt
            name, args = client, [" ".join(argv)]
        elif name == "cargo" and args and args[0].startswith("+"):  # a toolchain
            args = args[1:]
        elif name == "tar" and args and args[0].isalpha():
            args = [*(f"-{letter}" for letter in sorted(args[0], key="f".__eq__)), *args[1:]]
        return cls(argv[0], name, args, folder, stdin, disk)

    def __str__(self) -> str:
        return " ".join([self.name, *self.args])

    @functools.cached_property
    def given(self) -> Arguments:
        given = split(self.args, rules.valued().get(self.name, ()))
        if not (self.name.startswith("git ") or self.is_among("abbreviating")):
            return given
        return Arguments([(self._in_full(name), value) for name, value in given.options], given.operands)

    @functools.cached_property
    def readings(self) -> list[list[str]]:
        """Its operands. Where the options are too many to list, a word after one may be its value."""
        operands = self.given.operands
        if self.name not in rules.irreversible_programs():
            return [operands]
        valued = rules.valued().get(self.name, ())
        after_option = {
            word
            for option, word in itertools.pairwise(self.args)
            if re.fullmatch(r"-\w|--[\w-]+", option) and option not in valued
        }
        doubtful = [index for index, word in enumerate(operands[:_MAX_DOUBTFUL]) if word in after_option]
        return [
            [word for index, word in enumerate(operands) if index not in values]
            for count in range(len(doubtful) + 1)
            for values in itertools.combinations(doubtful, count)
        ]

    def _in_full(self, option: str) -> str:
        known = rules.long_options(self.name) if option.startswith("--") and len(option) > 2 else ()
        return next((name for name in known if name.startswith(option)), option)

    @property
    def leading(self) -> Arguments:
        """For a program whose later arguments belong to another."""
        return split(self.args, rules.valued().get(self.name, ()), mixed=False)

    def is_among(self, group: str) -> bool:
        return self.name in rules.programs(group)

    def path(self, word: str) -> str:
        return absolute(word, self.folder)

    def read(self, word: str) -> str:
        return self.stdin if word in STDIN else self.disk.read(self.path(word))

    def setting(self, name: str) -> list[str]:
        """The values of operands such as dd's `of=`."""
        return [word.partition("=")[2] for word in self.args if word.startswith(f"{name}=")]


def fitting(process: Process) -> Iterator[CommandRule]:
    for command_rule in rules.command_rules().get(process.name, ()):
        operands = process.given.operands
        if (
            not _has_any(process, f"--help {'-h' * bool(command_rule.git)} {command_rule.unless}")
            and (not command_rule.when or _has_any(process, command_rule.when))
            and (
                not command_rule.operand or any(re.fullmatch(command_rule.operand, word) for word in operands)
            )
            and (not command_rule.line or re.fullmatch(command_rule.line, " ".join(process.args)[:_MAX_LINE]))
            and any(_is_said(command_rule, reading) for reading in process.readings)
        ):
            yield command_rule


def _is_said(command_rule: CommandRule, operands: list[str]) -> bool:
    words = command_rule.words.split()
    return (
        len(operands) >= len(words)
        and all(map(_is_one_of, operands, words))
        and (not command_rule.says or bool(re.search(_run_of(command_rule.says), " ".join(operands))))
    )


def _run_of(words: str) -> str:
    """The pattern for whole words."""
    flags = "(?x)" * words.startswith("(?x)")
    return rf"{flags}(?<!\S)(?:{words.removeprefix(flags)})(?!\S)"


def _has_any(process: Process, listed: str) -> bool:
    given, words = process.given, listed.split()
    return any(name in words or f"{name}={value}" in words for name, value in given.options) or any(
        word in words for word in given.operands if not word.startswith("-")
    )


def _is_one_of(word: str, choices: str) -> bool:
    return any(fnmatchcase(word, choice) for choice in choices.split("|"))


def paths_in(process: Process, which: str) -> list[str]:
    operands = process.given.operands
    folders = process.given.values("-t", "--target-directory") if process.name != "rsync" else []
    sources, target = (operands, folders[0]) if folders else (operands[:-1], "".join(operands[-1:]))
    match which:
        case "operands":
            return operands
        case "rest":
            return operands[1:]
        case "sources":
            return sources
        case "inside-last":
            return [
                f"{target}/*"
                if any(source.endswith("/") for source in sources)
                else f"{target}/{marks.SOME_NAME}"
            ]
        case "destination" if folders or target.endswith("/") or os.path.isdir(process.path(target)):
            return [f"{target}/{source.rstrip('/').rpartition('/')[2]}" for source in sources]
        case "destination":
            return [target] * bool(sources)
    return [word for word in process.given.values(*which.split()) if word != "-"]
