"""The rules that a program breaks: by itself, by what it does to paths, and by what it sends."""

# ruff: noqa: PTH110  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from sidecar.actions import deleted_paths, patched_paths
from sidecar.syntax import Unreadable, split
from sidecar.verdicts import marks
from sidecar.verdicts.process import STDIN, Process, fitting, paths_in
from sidecar.verdicts.rules import Effect, Finding
from sidecar.verdicts.shell import Shell
from sidecar.verdicts.situation import Situation, absolute

CHARS_PER_STEP = 200


class Inspector:
    def __init__(self, situation: Situation) -> None:
        self.findings: list[Finding] = []
        self.steps = 0
        self._situation = situation
        self._strict = situation.settings.mode != "guard"

    def note(self, rule: str, subject: str) -> None:
        self.findings.append(Finding(rule, subject))

    def spend(self, text: str, steps: int = 1) -> None:
        self.steps += steps + len(text) // CHARS_PER_STEP
        if self.steps > self._situation.max_steps:
            raise Unreadable("it has too many steps")

    def touch(self, effect: Effect, path: str) -> None:
        self.steps += 2 + len(path) // CHARS_PER_STEP
        for rule in self._situation.places.rules_for(effect, path, strict=self._strict):
            self.note(rule, path)

    def check(self, process: Process, shell: Shell) -> None:
        settings = self._situation.settings
        for rule in broken_by(process, shell.variables):
            self.note(rule, str(process))
        if any(is_denied(process, pattern) for pattern in settings.deny):
            self.note("denied", str(process))
        for effect, word in effects_of(process):
            self.spend(word)
            self.touch(effect, process.path(word))
            if effect == "send" and marks.holds_secret(process.read(word)):
                self.note("exfiltration", str(process))
            if shell.stuck_in and effect in ("delete", "wipe"):
                self._after_failed_cd(effect, absolute(word, shell.stuck_in))
        for path in map(process.path, may_read(process)):
            if self._strict or settings.protected or "sidecar/service/" in path:  # its keys, in every mode
                self.touch("read", path)

    def _after_failed_cd(self, effect: Effect, path: str) -> None:
        if any(self._situation.places.rules_for(effect, path, strict=False)):
            self.note("failed-cd", path)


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
    yield from (command_rule.rule for command_rule in fitting(process) if command_rule.rule)
    if process.name == "git checkout" and _checks_out_files(process):
        yield "uncommitted"
    if process.name == "kill" and process.args[1:][-1:] == ["-1"]:
        yield "machine"
    starts_agent = process.is_among("agents") or (process.name, process.args[:1]) == ("sidecar", ["run"])
    if starts_agent and any(map(_ROUTING.fullmatch, variables)):
        yield "own-settings"
    if is_sender(process) and sends_secrets(process):
        yield "exfiltration"


def effects_of(process: Process) -> Iterator[tuple[Effect, str]]:
    for command_rule in fitting(process):
        if command_rule.effect:
            words = (
                word for word in paths_in(process, command_rule.paths) if word and not _REMOTE.match(word)
            )
            yield from ((command_rule.effect, word) for word in words)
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
    if is_sender(process):
        yield from (("send", word) for word in files_sent(process))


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


# @file, name=@file, FILE:file
_ATTACHED = re.compile(r"(?:@|[\w.\[\]-]+(?:=@|=<|@(?=[./~]))|(?i:file|open):)([^;,]+)")
_PUT = re.compile(r"""(?:^|;)[ \t]*+(?:m?put|mirror -R)(?: ++-\w++)*+ ++["']?+([^\s;"']++)""", re.MULTILINE)
_AUTHENTICATION = ("-H", "--header", "-u", "--user", "--oauth2-bearer", "--password", "-b", "-a", "--auth")


def is_sender(process: Process) -> bool:
    if process.name in ("gh", "glab"):
        return process.args[:1] not in (["secret"], ["auth"], ["variable"], ["ssh-key"])  # made for secrets
    return process.is_among("senders") or (process.name, process.args[:1]) == ("openssl", ["s_client"])


def sends_secrets(process: Process) -> bool:
    """One value out of a credential file may authenticate a request, or be a part of its address."""
    given = process.given
    data = [value for option, value in given.options if option not in _AUTHENTICATION]
    named = (re.split("[@<]", word.partition(";")[0])[-1] for word in data)
    if process.name not in ("curl", "wget") or any(name in (*STDIN, ".") for name in named):
        data.append(process.stdin)
    return any(marks.SECRET in word for word in process.args) or any(map(marks.holds_secret, data))


def files_sent(process: Process) -> Iterator[str]:
    given = process.given
    texts = (*given.operands, *(value for _, value in given.options))
    yield from (found[1].strip('"') for text in texts if (found := _ATTACHED.match(text)))
    if process.name.endswith("ftp"):
        script = "\n".join([*texts, process.stdin, *map(process.read, given.values("-b"))])
        home = process.disk.places.home
        yield from (home + name[1:] if name.startswith("~/") else name for name in _PUT.findall(script))
