"""The paths that `find`, `fd` and `ls` would come up with, as globs."""

import itertools
from collections.abc import Iterator

from sidecar.features.guard import globs, marks
from sidecar.features.guard.process import Process

_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_NARROWS = (
    *("-path", "-ipath", "-wholename", "-regex", "-iregex", "-empty", "-size", "-newer", "-newermt", "-perm"),
    *("-mtime", "-mmin", "-atime", "-amin", "-ctime", "-cmin", "-user", "-lname", "-xtype", "-inum"),
)
_FD_RUNS = ("-x", "--exec", "-X", "--exec-batch")


def found_by(process: Process) -> list[str]:
    if process.name == "find":
        return _find(process.args)
    if process.name == "ls":
        operands = process.given.operands
        as_given = [word for word in operands if process.given.has("-d") or globs.GLOB.search(word)]
        return as_given or [marks.SOME_NAME if operands else "*"]
    own = list(itertools.takewhile(lambda word: word not in _FD_RUNS, process.args))
    starts = Process.of(["fd", *own], process.folder, "", process.disk).given.operands[1:]
    return [f"{start}/{marks.SOME_NAME}" for start in starts or ["."]]


def run_by(process: Process) -> Iterator[list[str]]:
    """The commands that `find` or `fd` would run, with `{}` for each path."""
    words = iter(process.args)
    for word in words:
        if word == "-delete":
            yield ["rm", "-r", "{}"]
        elif word in (_RUNS if process.name == "find" else _FD_RUNS):
            command = list(itertools.takewhile(lambda word: word not in (";", "+"), words))
            yield command if process.name == "find" or "{}" in command else [*command, "{}"]


def _find(args: list[str]) -> list[str]:
    args = list(itertools.dropwhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), args))
    starts = list(itertools.takewhile(lambda word: not word.startswith(("-", "(", "!")), args))
    names = _names(args[len(starts) :])
    return [
        f"{start}/{depth}{name}"
        for start in starts or ["."]
        for name in names
        for depth in ("", f"{marks.SOME_NAME}/")
    ]


def _names(tests: list[str]) -> list[str]:
    """What the tests narrow the search to. Negated and pruned names narrow nothing."""
    names: list[str] = []
    is_narrowed = False
    for before, test, value in zip(["", *tests], tests, [*tests[1:], ""], strict=False):
        if test in _RUNS or test == "-delete":
            if before == "-o":  # as in `-name a -o -delete`, which takes all the rest
                return ["*"]
            break
        if (before, test) == ("-prune", "-o"):
            names, is_narrowed = [], False
        elif before not in ("!", "-not"):
            names += [value] if test in ("-name", "-iname") else []
            is_narrowed |= test in _NARROWS or (test, value) == ("-type", "l")
    return names or [marks.SOME_NAME if is_narrowed else "*"]
