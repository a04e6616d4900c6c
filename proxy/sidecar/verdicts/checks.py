"""The rules that a program breaks: by itself, by what it does to paths, and by what it sends."""

# ruff: noqa: PTH110  (pathlib raises on a path that is too long, or not ours to see)

import os.path
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from sidecar.actions import deleted_paths, patched_paths
from sidecar.settings import USUAL_PROTECTED
from sidecar.syntax import Unreadable, split
from sidecar.verdicts import irreversible, marks, rules
from sidecar.verdicts.process import STDIN, Process, fitting, paths_in
from sidecar.verdicts.rules import Effect, Finding
from sidecar.verdicts.shell import Shell
from sidecar.verdicts.situation import Situation, Traces, absolute
from sidecar.verdicts.threats import Threat, Threats

CHARS_PER_STEP = 200
MAX_STEPS = 50_000  # a line that takes more to follow is unreadable
_QUICK_STEPS = 300
# In a script these are mostly the fault of our reading it, and the model could do nothing about them.
_NOT_IN_SCRIPTS = ("unknown-path", "failed-cd", "unreadable")
_ONLY_IF_CERTAIN = ("privilege", "download-exec", "outside")  # scripts install things where they are missing


class TooSlow(Exception):
    """Ask again where it may take longer."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where the commands that are being followed come from, and where they would run."""

    script: str = ""  # the project's own, read from the disk
    runs_on: Literal["", "container", "host"] = ""
    words: tuple[str, ...] = ()  # of the commands that started them
    is_certain: bool = True  # no condition that we cannot decide stands before them

    def heeds(self, rule: str) -> bool:
        if self.runs_on:
            return rule in irreversible.RULES and (self.runs_on, rule) != ("container", "processes")
        is_doubtful = rule in _NOT_IN_SCRIPTS or (rule in _ONLY_IF_CERTAIN and not self.is_certain)
        return not (self.script and is_doubtful)


class Inspector:
    """Collects the rules that one call breaks, and counts the work that it takes to find them."""

    def __init__(self, situation: Situation) -> None:
        self.findings: list[Finding] = []
        self.threats = Threats(situation)
        self.made: set[str] = set()
        self._moved_to: set[str] = set()
        self._written: set[str] = set()
        self.origin = Origin()
        self.steps = 0
        self._situation = situation
        settings = situation.settings
        self._strict = settings.mode != "guard" or USUAL_PROTECTED in settings.protected

    @property
    def traces(self) -> Traces:
        made, moved_to, written = map(frozenset, (self.made, self._moved_to, self._written))
        return Traces(made, moved_to, frozenset(self.threats.copies), written, frozenset(self.threats.packed))

    def note(self, rule: str, subject: str) -> None:
        if self.origin.heeds(rule):
            self.findings.append(Finding(rule, subject, self.origin.script))

    def spend(self, text: str, steps: int = 1) -> None:
        self.steps += steps + len(text) // CHARS_PER_STEP
        if self.steps > _QUICK_STEPS and self._situation.must_be_quick:
            raise TooSlow
        if self.steps > MAX_STEPS:
            raise Unreadable("it has too many steps")

    def touch(
        self, effect: Effect, path: str, *, text: str = "", is_stuck: bool = False, is_fresh: bool = False
    ) -> None:
        """`text` is what would be written, where that is a whole file."""
        self.steps += 2 + len(path) // CHARS_PER_STEP
        if self.origin.runs_on or (self.origin.script and marks.ANY.search(path)):
            return
        broken = list(self._situation.places.rules_for(effect, path, strict=self._strict))
        if "outside" in broken and self._situation.past.traces.has_made(path):
            broken.remove("outside")
        for rule in broken:
            self.note("failed-cd" if is_stuck else rule, path)
        if effect in ("save", "replace", "change"):
            self._written.add(os.path.normpath(path))
            if not os.path.lexists(path):
                self.made.add(os.path.normpath(path))
        script = self.origin.script
        if effect in ("delete", "wipe"):
            self.threats.to_file(Threat("delete", path, script=script))
        elif effect == "replace" or (effect == "save" and text):
            threat = Threat("write" if text else "overwrite", path, text=text, script=script)
            self.threats.to_file(threat, is_fresh=is_fresh or bool(text and not marks.ANY.search(text)))

    def check(self, process: Process, shell: Shell) -> None:
        settings = self._situation.settings
        is_local_git = process.name.startswith("git ") and not self.origin.runs_on
        for rule in broken_by(process, shell.variables):
            if is_local_git and rule in ("uncommitted", "stash"):
                is_redirected = "GIT_DIR" in shell.variables or "GIT_WORK_TREE" in shell.variables
                folder = marks.NOWHERE if is_redirected else process.folder
                self.threats.by_git(replace(process, folder=folder), self.origin.script)
            elif rule not in irreversible.RULES or not self._is_spared(rule, process, shell):
                self.note(rule, str(process))
        if process.name in rules.irreversible_programs() or process.name == "createdb":
            self._check_data(process, shell)
        if any(is_denied(process, pattern) for pattern in settings.deny):
            self.note("denied", str(process))
        self._check_effects(process, shell)
        if process.name == "apply_patch":  # Codex takes this from a shell line, too
            self._check_patch(process)
        for path in map(process.path, may_read(process)):
            if self._strict or settings.protected or _OWN_SECRETS.search(path):
                self.touch("read", path)
        if not self.origin.runs_on:
            self.threats.notice(process, self.origin.script)
        if process.name in ("mv", "git mv"):
            self._note_move(process)

    def _check_effects(self, process: Process, shell: Shell) -> None:
        for effect, word in effects_of(process):
            self.spend(word)
            if effect == "replace":
                self.touch(
                    effect,
                    process.path(word),
                    text=self._new_text(process),
                    is_fresh=self._copies_old_file(process),
                )
            else:
                self.touch(effect, process.path(word))
            if effect == "send" and marks.holds_secret(process.read(word)):
                self.note("exfiltration", str(process))
            if shell.stuck_in and effect in ("delete", "wipe"):
                self.touch(effect, absolute(word, shell.stuck_in), is_stuck=True)
            if effect == "wipe" and self.origin.runs_on:
                self._check_distant(word, process, shell)

    def _check_patch(self, process: Process) -> None:
        patch = "\n".join([*process.args, process.stdin])
        added, deleted = added_files(patch), set(deleted_paths(patch))
        for word in patched_paths(patch):
            self.spend(word)
            effect: Effect = "save" if word in added else "delete" if word in deleted else "change"
            self.touch(effect, process.path(word), text=added.get(word, ""))

    def _new_text(self, process: Process) -> str:
        """To copy a file of its own making over another is to write that one whole."""
        if process.name == "tee":
            return whole_file(process.stdin)
        sources = paths_in(process, "sources") if process.name in ("cp", "mv") else []
        if len(sources) == 1 and self._situation.past.traces.has_made(source := process.path(sources[0])):
            return process.disk.script(source)
        return ""

    def _copies_old_file(self, process: Process) -> bool:
        sources = map(process.path, paths_in(process, "sources")) if process.name in ("cp", "mv") else ()
        written = self._written | self._situation.past.traces.written
        return any(os.path.exists(path) and os.path.normpath(path) not in written for path in sources)

    def _note_move(self, process: Process) -> None:
        sources, traces = map(process.path, paths_in(process, "sources")), self._situation.past.traces
        if not all(map(traces.has_made, sources)):
            self._moved_to.update(
                os.path.normpath(process.path(word)) for word in paths_in(process, "destination")
            )

    def _is_spared(self, rule: str, process: Process, shell: Shell) -> bool:
        context = [*self.origin.words, *irreversible.chosen_by(shell.variables.items())]
        return irreversible.is_spared(rule, process, context, self.made | self._situation.past.traces.made)

    def _check_distant(self, tree: str, process: Process, shell: Shell) -> None:
        rule = "remote-data" if self.origin.runs_on == "host" else "volume"
        if irreversible.may_hold_data(tree, self.origin.runs_on) and not self._is_spared(
            rule, process, shell
        ):
            self.note(rule, str(process))

    def _check_data(self, process: Process, shell: Shell) -> None:
        self.spend(process.stdin, len(process.stdin) // 20)
        wiped = next(irreversible.wiped_by(process, self.made | self._situation.past.traces.made), None)
        if wiped and not self._is_spared("database", process, shell):
            self.note("database", wiped if " " in wiped and wiped != "drop database" else str(process))
        names = irreversible.names_made(str(process))
        # A table in a throwaway database says nothing of its namesake in another.
        if names and not ("table" in str(process).lower() and self._is_spared("database", process, shell)):
            self.made.update(names)


def added_files(patch: str) -> dict[str, str]:
    """The text of each file that one of Codex's patches writes whole."""
    return {path.strip(): re.sub(r"(?m)^\+", "", lines) for path, lines in _ADDED_FILE.findall(patch)}


def whole_file(text: str) -> str:
    """The text, if the model has written it out as a file. One line is more likely meant to be added."""
    return text if text.count("\n") > 1 and not marks.is_unknown(text) else ""


_ADDED_FILE = re.compile(r"^\*\*\* Add File: (.+)\n((?:\+.*\n)*+)", re.MULTILINE)
_OWN_SECRETS = re.compile(r"(?i)sidecar/(service|undo)\b")  # not to be read in any mode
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
    if irreversible.kills_broadly(process):
        yield "processes"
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
    """`git checkout NAME` takes a branch or a path."""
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
