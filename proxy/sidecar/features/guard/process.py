"""One program as it would be started, with its arguments expanded."""

import functools
from dataclasses import dataclass

from sidecar.features.guard import rules
from sidecar.features.guard.disk import Disk
from sidecar.features.guard.places import absolute
from sidecar.syntax import Arguments, split
from sidecar.syntax.arguments import program_name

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
        name, args = rules.usual_name(program_name(argv[0])), argv[1:]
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
