"""What one program would do by itself: the rules that it breaks, and its effects on paths."""

# ruff: noqa: PTH110  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from sidecar.actions import deleted_paths, patched_paths
from sidecar.features.guard import marks, sending
from sidecar.features.guard.entries import fitting, paths_in
from sidecar.features.guard.process import Process
from sidecar.features.guard.rules import Effect
from sidecar.syntax import split

_BRANCH_LIKE = re.compile(
    r"(?:feat|feature|fix|chore|release|dependabot|renovate|origin|upstream|dev|users?)/"
)
_FILE_LIKE = re.compile(
    r"^(?:\.|:/|/)|/$|[*?]|\.(?!x$|rc\d$)[A-Za-z]{1,10}\d?$|(?:^|/)(?:[A-Z][a-z]+file|README|LICENSE)$"
)
_REMOTE = re.compile(r"[^/]+:")
_ROUTING = re.compile(r"(?i:https?_proxy|no_proxy|pi_proxy)|SIDECAR_\w+")
_AGENT_RULE = re.compile(r"Bash\((.*?)(?::\*)?\)")  # as Claude Code's settings spell it


def broken_by(process: Process, variables: Mapping[str, str]) -> Iterator[str]:
    yield from (entry.rule for entry in fitting(process) if entry.rule)
    if process.name == "git checkout" and _checks_out_files(process):
        yield "uncommitted"
    if process.name == "kill" and process.args[1:][-1:] == ["-1"]:
        yield "machine"
    starts_agent = process.is_among("agents") or (process.name, process.args[:1]) == ("sidecar", ["run"])
    if starts_agent and any(map(_ROUTING.fullmatch, variables)):
        yield "own-settings"
    if sending.is_sender(process) and sending.sends_secrets(process):
        yield "exfiltration"


def effects_of(process: Process) -> Iterator[tuple[Effect, str]]:
    for entry in fitting(process):
        if entry.effect:
            words = (word for word in paths_in(process, entry.paths) if word and not _REMOTE.match(word))
            yield from ((entry.effect, word) for word in words)
    if process.name == "dd":
        yield from (
            ("format" if marks.is_unknown(word) else "replace", word) for word in process.setting("of")
        )
    if process.name == "apply_patch":  # Codex takes this from a shell line, too
        patch = "\n".join([*process.args, process.stdin])
        yield from (("change", word) for word in patched_paths(patch))
        yield from (("delete", word) for word in deleted_paths(patch))
    if process.name == "mv" and process.args[-1:] == ["/dev/null"]:
        yield from (("wipe", word) for word in paths_in(process, "sources"))
    if sending.is_sender(process):
        yield from (("send", word) for word in sending.files_sent(process))


def may_read(process: Process) -> Iterator[str]:
    """Any argument may name a file, unless it is plainly prose or a pattern."""
    patterns = process.given.operands[:1] if process.is_among("pickers") else []
    for word in process.args if process.name not in ("echo", "printf") else ():
        if word not in patterns and ("/" in word or " " not in word):
            yield word.rpartition("=")[2].lstrip("@")


def is_denied(process: Process, pattern: str) -> bool:
    """Whether it has the pattern's program, its options in any order, and its other words in order."""
    program, *words = _AGENT_RULE.sub(r"\1", pattern).split() or [""]
    name, *subcommand = process.name.split() or [""]
    if not any(fnmatchcase(text, program) for text in (name, process.word, process.word.rpartition("/")[2])):
        return False
    wanted, given = split(words), split(subcommand + process.args)
    operands = iter(given.operands)
    return all(given.has(option) for option, _ in wanted.options) and all(
        word == "*" or any(fnmatchcase(operand, word) for operand in operands) for word in wanted.operands
    )


def _checks_out_files(process: Process) -> bool:
    """`git checkout NAME` takes a branch or a path, and we do not ask git which."""
    given = process.given
    if given.has("--ours", "--theirs", "--help", "-b", "-B", "--orphan", "--detach", "-t", "--track"):
        return False
    if "--" in process.args[:-1] or len(given.operands) > 1:
        return True
    name = "".join(given.operands)
    is_file_like = _FILE_LIKE.search(name) and not _BRANCH_LIKE.match(name)
    return bool(name) and bool(is_file_like or os.path.exists(process.path(name)))
