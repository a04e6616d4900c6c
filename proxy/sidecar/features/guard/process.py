"""One program as it would be started, with its arguments expanded."""

import functools
import os.path
import re
from dataclasses import dataclass, field

from sidecar.features.guard import marks, rules
from sidecar.features.guard.places import Places, absolute
from sidecar.syntax import Arguments, split
from sidecar.syntax.arguments import program_name

SOCKETS = ("/dev/tcp/", "/dev/udp/")  # as bash spells them
STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

_MAX_APPENDED = 100_000
_VERSIONED = re.compile(r"(python|pip|perl|ruby|php|lua|bash)[\d.]*|(mkfs|newfs)[._].+")
_GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")


@dataclass(slots=True)
class Disk:
    """The files that the line has written so far."""

    places: Places
    written: dict[str, str] = field(default_factory=dict)

    def written_to(self, path: str) -> str | None:
        return self.written.get(os.path.normpath(path))

    def read(self, path: str) -> str:
        if (known := self.written_to(path)) is not None:
            return known
        if path.startswith(SOCKETS):
            return marks.DOWNLOAD
        return marks.SECRET if self.places.is_credential(path) else marks.UNKNOWN

    def write(self, path: str, text: str, *, appends: bool = False) -> None:
        if appends:
            before = self.read(path)
            text = f"{before if len(before) < _MAX_APPENDED else marks.derived(before)}\n{text}"
        self.written[os.path.normpath(path)] = text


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
        name, args = program_name(argv[0]), argv[1:]
        if versioned := _VERSIONED.fullmatch(name):
            name = versioned[1] or versioned[2]
        if name == "git" and (given := split(args, _GIT_VALUED, mixed=False)).operands:
            name, args = f"git {given.operands[0]}", given.operands[1:]
            for target in given.values("-C"):
                folder = absolute(target, folder)
        elif name == "tar" and args and args[0].isalpha():
            args = [*(f"-{letter}" for letter in sorted(args[0], key="f".__eq__)), *args[1:]]
        return cls(argv[0], name, args, folder, stdin, disk)

    def __str__(self) -> str:
        return " ".join([self.name, *self.args])

    @functools.cached_property
    def given(self) -> Arguments:
        return split(self.args, rules.valued().get(self.name, ()))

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
