"""Which of the policy's [[commands]] entries fit a program, and which of its words they mean."""

# ruff: noqa: PTH112  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sidecar.features.guard import marks, rules
from sidecar.features.guard.process import Process
from sidecar.features.guard.rules import Entry


def fitting(process: Process) -> Iterator[Entry]:
    for entry in rules.entries().get(process.name, ()):
        operands, words = process.given.operands, entry.words.split()
        if (
            not _has_any(process, f"--help {entry.unless}")
            and (not entry.when or _has_any(process, entry.when))
            and (not entry.operand or any(re.fullmatch(entry.operand, word) for word in operands))
            and len(operands) >= len(words)
            and all(map(_is_one_of, operands, words))
        ):
            yield entry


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
