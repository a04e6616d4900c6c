"""What a program's arguments mean: its options, and the command that it would run in turn."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec

from sidecar import policy

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "mksh", "fish", "csh", "tcsh"})
_SHELL_VALUED = ("-o", "+o", "-O", "+O", "--rcfile", "--init-file")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True, slots=True)
class Arguments:
    options: list[tuple[str, str]]  # each with its value, or ""; `-rf` gives `-r` and `-f`
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


def split(words: Sequence[str], valued: Collection[str] = (), *, mixed: bool = True) -> Arguments:
    """Read words as getopt does. Unless `mixed`, options end at the first operand."""
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word in valued:
            options.append((word, next(rest, "")))
        elif word == "--":
            options.append((word, ""))
            operands += rest
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            options.append((name, value))
        elif word.startswith("-") and len(word) > 1:
            for index, letter in enumerate(word[1:], 2):
                if f"-{letter}" in valued:
                    options.append((f"-{letter}", word[index:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
        else:
            operands += [word] if mixed else [word, *rest]
    return Arguments(options, operands)


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


class _Wrapper(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    valued: str = ""
    operands: int = 0
    folder: str = ""
    script: str = ""
    inert: str = ""
    joins: bool = False


@dataclass(frozen=True, slots=True)
class Wrapped:
    argv: list[str]
    variables: list[str]  # NAME=value
    folder: str | None


def wrapped(argv: Sequence[str]) -> Wrapped | None:
    """The command that a wrapper such as `env` or `timeout` would run. See policies/wrappers.toml."""
    wrappers = policy.load("wrappers.toml", dict[str, _Wrapper])
    name = program_name(argv[0]) if argv else ""
    names = [f"{name} {argv[1]}", name] if len(argv) > 1 else []
    key = next((key for key in names if key in wrappers), None)
    if key is None:
        return None
    wrapper = wrappers[key]
    valued = f"{wrapper.valued} {wrapper.folder} {wrapper.script}".split()
    before = split(argv[key.count(" ") + 1 :], valued, mixed=False)
    after = split(before.operands[wrapper.operands :], valued, mixed=False)
    given = Arguments(before.options + after.options, after.operands)
    if given.has(*wrapper.inert.split()):
        return None
    rest = given.operands[key == "env" and given.operands[:1] == ["-"] :]
    count = next((index for index, word in enumerate(rest) if not _VARIABLE.match(word)), len(rest))
    unset = [f"{variable}=" for variable in given.values("-u", "--unset") if key == "env"]
    variables, inner = unset + rest[:count], rest[count:]
    if scripts := given.values(*wrapper.script.split()):
        inner = ["sh", "-c", scripts[0]]
    elif inner and wrapper.joins:
        inner = ["sh", "-c", " ".join(inner)]
    return (
        Wrapped(inner, variables, next(iter(given.values(*wrapper.folder.split())), None)) if inner else None
    )


def unwrap(argv: Sequence[str]) -> list[str]:
    """`timeout 5 env A=1 /bin/ls -l` gives `ls -l`."""
    for _ in range(16):
        if (inner := wrapped(argv)) is None:
            break
        argv = inner.argv
    return [program_name(argv[0]), *argv[1:]] if argv else []


def shell_arguments(argv: Sequence[str]) -> Arguments:
    """With `-c`, the first operand is the script."""
    start = next(
        (index for index, word in enumerate(argv[1:], 1) if not re.fullmatch(r"\+[a-np-z]+", word)), 1
    )
    return split(argv[start:], _SHELL_VALUED, mixed=False)  # `+x` turns an option off


def inline_script(argv: Sequence[str]) -> str | None:
    """The script of `bash -lc SCRIPT`."""
    if not argv or program_name(argv[0]) not in SHELLS:
        return None
    given = shell_arguments(argv)
    return given.operands[0] if given.has("-c") and given.operands else None
