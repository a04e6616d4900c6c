"""Following a line as a shell would, without running anything, and showing each step to an inspector.

After a branch, the shell may be in more than one state, and each is followed. A command whose outcome
is not known is taken to succeed before `&&`.
"""

import os.path
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from sidecar.syntax import Redirect, Unreadable, parse
from sidecar.syntax.arguments import wrapped
from sidecar.syntax.tree import Compound, Node, Simple, Substitution
from sidecar.verdicts import irreversible, marks, programs
from sidecar.verdicts.checks import CHARS_PER_STEP, MAX_STEPS, Inspector, Origin, whole_file
from sidecar.verdicts.process import SOCKETS, Disk, Process
from sidecar.verdicts.programs import Line
from sidecar.verdicts.shell import ALIAS, Expander, Shell, merged
from sidecar.verdicts.situation import Situation, absolute
from sidecar.verdicts.tasks import Task, tasks_of

_MAX_DEPTH = 100
_MAX_STATES = 12
_STEPS_WITH_STATES = 4000  # after these, a long script is followed in one merged state
_DEFERRED = "deferred "  # starts the name of a variable that marks the states in which a trap was set
_LEAVES = ("exit", "return", "continue", "break", "die")
_APPENDS = (">>", "&>>", "<>")
_DECLARES = ("export", "local", "declare", "typeset", "readonly")

type Outcome = tuple[list[Shell], str]  # the states that the shell may be left in, and what was printed


class Walk:
    def __init__(self, situation: Situation, inspector: Inspector) -> None:
        self._situation = situation
        self._inspector = inspector
        self._disk = Disk(situation.places, is_seen=situation.sees_disk)
        self._functions: dict[str, Node] = {}
        self._called: set[str] = set()
        self._at_exit: dict[str, Node] = {}  # traps, and functions, which a later call may use
        self._readers: list[tuple[Node, Shell]] = []  # `>(…)`, waiting for their command's output
        self._running: list[str] = []  # the functions and subshells that we are inside
        self._tasks: set[Task] = set()  # each is read once
        self._task_steps = 0
        self._depth = 0

    def follow(self, line: Line, folders: list[str], variables: Mapping[str, str]) -> list[str]:
        """Returns the folders that the shell may be left in."""
        try:
            shells, _ = self._apart(line, [Shell(folder, variables) for folder in folders], "")
        except (Unreadable, RecursionError) as error:
            self._depth = 0
            self._inspector.note("unreadable", str(error))
            return [marks.NOWHERE]
        return list(dict.fromkeys(shell.folder for shell in shells))

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unreadable("it has too many shells inside one another")

    def _apart(self, commands: Line | Node, shells: list[Shell], stdin: str) -> Outcome:
        """In a shell of their own, to its end."""
        outer, self._at_exit = self._at_exit, {}
        if isinstance(commands, Line):
            shells, printed = self._line(commands, shells, stdin)
        else:
            shells, printed = self._node(commands, shells, stdin)
        while self._at_exit:
            self._inspector.spend("")
            name, body = self._at_exit.popitem()
            if name not in self._called:
                if self._inspector.origin.script and name in self._functions:
                    continue  # no later call can use a script's function
                ending = [
                    replace(shell, status="") for shell in shells if _DEFERRED + name in shell.variables
                ]
                self._node(body, ending, "")
        self._at_exit = outer
        return shells, printed

    def _defer(self, name: str, body: Node, shells: list[Shell]) -> list[Shell]:
        self._at_exit[name] = body
        self._called.discard(name)
        return [shell.setting({_DEFERRED + name: ""}) for shell in shells]

    def _line(self, line: Line, shells: list[Shell], stdin: str) -> Outcome:
        self._inspector.spend(line.text, len(line.text) // CHARS_PER_STEP)
        try:
            tree = parse(line.text)
        except Unreadable:
            if not (line.is_guess or marks.ANY.search(line.text)):
                raise
            for text in line.text.splitlines() if "\n" in line.text else ():
                shells, _ = self._line(replace(line, text=text), shells, stdin)
            return shells, marks.UNKNOWN
        return self._node(tree, shells, stdin)

    def _node(self, node: Node, shells: list[Shell], stdin: str) -> Outcome:
        if not shells or any(shell.status == "exited" for shell in shells):
            running = [shell for shell in shells if shell.status != "exited"]
            after, printed = self._node(node, running, stdin) if running else ([], "")
            return [shell for shell in shells if shell.status == "exited"] + after, printed
        self._descend()
        if isinstance(node, Simple) or node.redirects or node.words:
            outcome = self._either([self._redirected(node, shell, stdin) for shell in shells])
        else:
            outcome = self._compound(node, shells, stdin)
        self._depth -= 1
        self._inspector.spend(outcome[1])
        return outcome

    def _either(self, outcomes: list[Outcome]) -> Outcome:
        if len(outcomes) == 1:
            return outcomes[0]
        shells: list[Shell] = []
        for shell in (shell for states, _ in outcomes for shell in states):
            self._inspector.spend("", len(shell.variables) // 20)
            shells += [shell] * (shell not in shells)
            if len(shells) > (_MAX_STATES if self._inspector.steps < _STEPS_WITH_STATES else 1):
                shells = [merged(shells)]
        return shells, "\n".join(dict.fromkeys(text for _, text in outcomes if text))

    def _compound(self, node: Compound, shells: list[Shell], stdin: str) -> Outcome:
        printed = []
        match node.kind:
            case "sequence":
                for child in node.body:
                    shells, text = self._node(child, shells, stdin)
                    printed.append(text)
            case "pipeline":
                for child in node.body:
                    _, stdin = self._apart(child, shells, stdin)
                shells = [shell.unsure() for shell in shells]
                printed.append(stdin)
            case "subshell" | "background":
                self._running.append(f"({node.kind})")
                printed.append(self._apart(node.body[0], shells, stdin)[1])
                self._running.pop()
                shells = [shell.unsure() for shell in shells]
            case "and" | "or":
                return self._chained(node, shells, stdin)
            case "not":
                shells, text = self._node(node.body[0], shells, stdin)
                return [state for shell in shells for state in shell.negated()], text
            case "if":
                return self._branches(node.body, shells, stdin)
            case "for":
                return self._either([(shells, ""), self._node(node.body[0], shells, stdin)])
            case "function":
                self._functions[node.name] = node.body[0]
                shells = self._defer(node.name, node.body[0], shells)
        return shells, "".join(printed)

    @contextmanager
    def _from(self, origin: Origin) -> Iterator[None]:
        outer, self._inspector.origin = self._inspector.origin, origin
        try:
            yield
        finally:
            self._inspector.origin = outer

    def _perhaps(self, node: Node, shells: list[Shell], stdin: str, *, is_certain: bool) -> Outcome:
        origin = self._inspector.origin
        with self._from(origin if is_certain or not origin.script else replace(origin, is_certain=False)):
            return self._node(node, shells, stdin)

    def _chained(self, node: Compound, shells: list[Shell], stdin: str) -> Outcome:
        succeeded = [state for shell in shells for state in shell.if_it("ok")]
        may_fail = [shell for shell in shells if shell.status or node.kind == "or"]
        failed = [state for shell in may_fail for state in shell.if_it("failed")]
        taken, passed = (succeeded, failed) if node.kind == "and" else (failed, succeeded)
        outcome = self._perhaps(node.body[0], taken, stdin, is_certain=all(shell.status for shell in shells))
        return self._either([(passed, ""), outcome]) if passed else outcome

    def _branches(self, body: tuple[Node, ...], shells: list[Shell], stdin: str) -> Outcome:
        outcomes: list[Outcome] = []
        is_certain, conditions = True, ""
        for condition, branch in zip(body[::2], body[1::2], strict=False):
            shells, printed = self._perhaps(condition, shells, stdin, is_certain=is_certain)
            conditions += printed
            is_certain &= all(shell.status for shell in shells)
            taken = [state for shell in shells for state in shell.if_it("ok")]
            outcomes.append(self._perhaps(branch, taken, stdin, is_certain=is_certain))
            shells = [state for shell in shells for state in shell.if_it("failed")]
        rest = shells, ""
        if len(body) % 2:
            rest = self._perhaps(body[-1], shells, stdin, is_certain=is_certain)
        shells, printed = self._either([*outcomes, rest])
        return shells, conditions + printed

    def _case(self, node: Compound, expander: Expander, stdin: str) -> Outcome:
        """In a script, only the arm that its arguments choose."""
        shells = [expander.shell]
        subject, *patterns = map(replace(expander, unset="").text, node.words)
        if not self._inspector.origin.script or subject == "0" or marks.ANY.search(subject):
            arms = [self._perhaps(arm, shells, stdin, is_certain=False) for arm in node.body]
            return self._either([*arms, (shells, "")])
        owners = (arm for arm, count in zip(node.body, node.arms, strict=True) for _ in range(count))
        chosen = (arm for arm, pattern in zip(owners, patterns, strict=True) if fnmatchcase(subject, pattern))
        return self._node(arm, shells, stdin) if (arm := next(chosen, None)) else (shells, "")

    def _redirected(self, node: Node, shell: Shell, stdin: str) -> Outcome:
        expander = Expander(shell, self._situation, lambda part: self._substitute(part, shell, stdin))
        source = stdin
        inputs, outputs = [], []
        for redirect in node.redirects:
            text = expander.text(redirect.target)
            if redirect.operator in ("<<", "<<<"):
                source = text
            elif redirect.operator == "<":
                self._inspector.touch("read", path := absolute(text, shell.folder))
                source = self._disk.read(path)
                inputs.append(path)
            elif redirect.writes_file:
                outputs.append((redirect, absolute(text, shell.folder)))
        for redirect, path in outputs:  # the shell empties it before the command can read it
            if redirect.operator not in _APPENDS:
                self._inspector.threats.before_redirect(path)
        if outputs:  # whatever the program, it may be making a new version of a file that it names
            inputs += [absolute(word.text, shell.folder) for word in node.words[1:20]]
        self._inspector.threats.note_read(inputs)
        if isinstance(node, Simple):
            shells, printed = self._simple(node, expander, source)
        else:
            shells, printed = self._with_words(node, expander, source)
        while self._readers:
            reader, its_shell = self._readers.pop()
            self._node(reader, [its_shell], source + printed)
        for redirect, path in outputs:
            printed = self._write(redirect, path, printed)
        is_kept = any(redirect.fd in ("", "1") for redirect, _ in outputs)
        if is_kept and isinstance(node, Simple) and {"cat", "diff"} & {word.text for word in node.words[:4]}:
            process = Process.of(expander.arguments(node.words), shell.folder, "", self._disk)
            self._inspector.threats.note_kept(process)
        return shells, printed

    def _write(self, redirect: Redirect, path: str, printed: str) -> str:
        """Returns what is left for the pipe."""
        appends = redirect.operator in _APPENDS
        self._disk.write(path, printed, appends=appends)
        is_fresh = bool(printed) and not marks.ANY.search(printed)
        self._inspector.touch(
            "change" if appends else "replace", path, text=whole_file(printed), is_fresh=is_fresh
        )
        if path.startswith(SOCKETS) and marks.holds_secret(printed):
            self._inspector.note("exfiltration", path)
        return printed if redirect.fd not in ("", "1") else ""

    def _substitute(self, part: Substitution, shell: Shell, stdin: str) -> str:
        body = part.body
        if part.kind == ">":
            self._readers.append((body, shell))
            return "/dev/fd/1"
        printed = self._apart(body, [shell], stdin)[1]
        if part.kind == "$":
            return printed
        self._disk.write(path := f"/dev/fd/{self._inspector.steps + 9}", printed)
        return path

    def _with_words(self, node: Compound, expander: Expander, stdin: str) -> Outcome:
        if node.kind == "case":
            return self._case(node, expander, stdin)
        values = expander.arguments(node.words)
        shells = [expander.shell]
        if node.kind != "for":
            return self._compound(node, shells, stdin)
        printed = []
        for value in dict.fromkeys(values):
            shells, text = self._node(
                node.body[0], [shell.setting({node.name: value}) for shell in shells], stdin
            )
            printed.append(text)
        return shells, "".join(printed)

    def _simple(self, node: Simple, expander: Expander, stdin: str) -> Outcome:
        if node.words and (steered := self._builtin(node, expander)) is not None:
            return steered, ""
        shell = expander.shell.unsure()
        variables = expander.assignments(node.assignments)
        self._inspector.spend("".join(variables.values()), len(shell.variables) // 100)
        if not node.words:
            return [shell.setting(variables)], "" if variables else stdin  # `$(< file)` prints the file
        if node.words[0].text in _DECLARES and "=" in node.words[-1].text:
            return [shell.setting(expander.assignments(node.words[1:]))], ""
        inner = shell.setting(variables)
        argv = expander.arguments(node.words)
        named = irreversible.named_in((*node.assignments, *node.words), shell.variables)
        with self._from(self._started_by(named)) if named else nullcontext():
            shells, printed = self._command(argv, inner, stdin)
        if node.words[0].text in ("cd", "pushd") and (node.is_tested or not shell.exits_on_error):
            shells = [self._perhaps_stuck(expander.shell, state) for state in shells]
        return [shell if state is inner else state for state in shells], printed

    def _perhaps_stuck(self, before: Shell, after: Shell) -> Shell:
        """Unless the first folder is on this disk, the disk says nothing of the second."""
        start = before.stuck_in or before.folder
        if not self._disk.has_folder(start) or self._disk.has_folder(after.folder):
            return after
        instead = os.path.normpath(start + after.folder.removeprefix(before.folder))
        if before.is_stuck and self._disk.has_folder(instead):  # as in `cd a || cd b`
            return replace(after, folder=instead)
        return replace(after, stuck_in=start, status="doubtful")

    def _builtin(self, node: Simple, expander: Expander) -> list[Shell] | None:
        """Those that steer the shell. Only in a script are they trusted to keep it from a command."""
        shell, name = expander.shell, node.words[0].text
        origin = self._inspector.origin
        if name in _LEAVES and shell.is_stuck:
            return []
        if name in ("[", "test") and (status := self._finds_file(node, expander)):
            return [replace(shell, status=status)]
        if not origin.script or name not in ("exit", "[", "test", "true", "false"):
            return None
        if name == "exit":
            return [replace(shell, status="exited")] if origin.is_certain else None
        if name in ("true", "false"):
            return [replace(shell, status="ok" if name == "true" else "failed")]
        is_true = _holds(
            [replace(expander, unset="").text(word) for word in node.words[1:] if word.text != "]"]
        )
        return [replace(shell, status="" if is_true is None else "ok" if is_true else "failed")]

    def _finds_file(self, node: Simple, expander: Expander) -> Literal["", "ok", "failed"]:
        """As in `[ -f .env ] || cp …`. A file that is not there yet may be by then."""
        test = [word.text for word in node.words[1:] if word.text != "]"]
        if test[:-1] not in (["-f"], ["-e"], ["!", "-f"], ["!", "-e"]) or self._inspector.threats.found:
            return ""
        path = absolute(expander.text(node.words[len(test)]), expander.shell.folder)
        if self._situation.sees_disk and self._situation.places.holds_scripts(path) and os.path.isfile(path):  # noqa: PTH113
            return "failed" if test[0] == "!" else "ok"
        return ""

    def _command(self, argv: list[str], shell: Shell, stdin: str) -> Outcome:
        self._inspector.spend("".join(argv), len(argv) // 8 + 1)
        # A word that we cannot know may be empty, or a wrapper: the next may be the program.
        while argv and not argv[0].strip(marks.ALL):
            if marks.DOWNLOAD in argv[0]:
                self._inspector.note("download-exec", "")
            argv = argv[1:]
            self._inspector.spend("", len(argv) // 100 + 1)
        if not argv:
            return [shell], marks.UNKNOWN
        if shell.variables.get(ALIAS + argv[0]):
            return self._alias(argv, shell, stdin)
        if argv[0] in self._functions and argv[0] not in self._running:
            return self._function(argv, shell, stdin)
        if self._running[-2:] == [*argv, "(background)"]:
            self._inspector.note("machine", "a fork bomb")
        process = Process.of(argv, shell.folder, stdin, self._disk)
        self._inspector.check(process, shell)
        self._descend()
        outcome = self._started(process, argv, shell)
        self._depth -= 1
        return outcome

    def _alias(self, argv: list[str], shell: Shell, stdin: str) -> Outcome:
        """It does not apply to its own text."""
        name = ALIAS + argv[0]
        text = shell.variables[name]
        line = Line(f"{text} {shlex.join(argv[1:])}", is_guess=True)
        shells, printed = self._line(line, [shell.setting({name: ""})], stdin)
        return [state.setting({name: text}) for state in shells], printed

    def _function(self, argv: list[str], shell: Shell, stdin: str) -> Outcome:
        self._called.add(argv[0])
        self._running.append(argv[0])
        shells, printed = self._node(self._functions[argv[0]], [shell.called_with(argv[1:])], stdin)
        self._running.pop()
        return [state.returning_to(shell) for state in shells], printed

    def _started(self, process: Process, argv: list[str], shell: Shell) -> Outcome:
        if inner := wrapped(argv):
            inside = shell.setting(dict(text.split("=", 1) for text in inner.variables))
            inside = inside.entering(inner.folder) if inner.folder else inside
            with self._from(self._started_by(argv[: -len(inner.argv)])):
                shells, printed = self._command(inner.argv, inside, process.stdin)
            return shells if process.name in ("builtin", "command") else [shell], printed
        if process.name in ("read", "mapfile", "readarray"):
            return self._read(process, shell)
        if process.name == "trap" and len(process.given.operands) > 1:
            return self._defer(str(process), parse(process.given.operands[0]), [shell]), ""
        self._follow_tasks(process, shell)
        for text in irreversible.carried_by(process) if self._task_steps < MAX_STEPS else ():
            first = text.partition(" ")[0]
            origin = self._started_by(argv[: argv.index(first)] if first in argv else argv)
            with self._from(
                replace(origin, runs_on="host" if process.name in ("ssh", "ansible") else "container")
            ):
                variables = dict(word.split("=", 1) for word in origin.words if "=" in word)
                self._aside(text, Shell(marks.NOWHERE, variables), process.stdin)
        if outcomes := [self._indirect(each, shell, process) for each in programs.run_by(process)]:
            shells, printed = self._either(outcomes)
            prints_too = process.is_among("interpreters") or process.is_among("pickers")
            return shells, printed + programs.printed_by(process) if prints_too else printed
        printed = programs.printed_by(process)
        for name, text in programs.written_by(process, printed):
            self._disk.write(process.path(name), text)
        for name in {"mkdir": process.args, "mktemp": [printed]}.get(process.name, ()):
            if not self._disk.has_folder(path := process.path(name)):
                self._inspector.made.add(os.path.normpath(path))
            self._disk.make_folder(path)
        return [shell.after(process.name, process.args, self._situation.places.home)], printed

    def _started_by(self, words: list[str]) -> Origin:
        origin = self._inspector.origin
        return replace(origin, words=(*origin.words, *words))

    def _follow_tasks(self, process: Process, shell: Shell) -> None:
        for task in () if self._inspector.origin.runs_on else tasks_of(process):
            if task not in self._tasks and self._task_steps < MAX_STEPS:
                self._tasks.add(task)
                origin = self._started_by(process.args[:2] if not task.arguments else [])
                with self._from(replace(origin, script=origin.script or task.name)):
                    start = Shell(task.folder, shell.variables).running(task.arguments)
                    self._aside(task.text, start, "")

    def _aside(self, text: str, shell: Shell, stdin: str) -> None:
        """Follow text that the model did not write for this shell, as far as that can be done."""
        before = self._depth, self._at_exit, dict(self._functions), list(self._running), self._inspector.steps
        with suppress(Unreadable):
            line = Line(text, is_guess=not self._inspector.origin.script)
            self._apart(line, [shell], "" if text == stdin else stdin)
        if not self._situation.must_be_quick:  # its length is not held against the line
            self._task_steps += self._inspector.steps - before[-1]
            self._inspector.steps = before[-1]
        self._depth, self._at_exit, self._functions, self._running, _ = before

    def _indirect(self, command: Line | list[str], shell: Shell, parent: Process) -> Outcome:
        if isinstance(command, list):
            return [shell], self._command(command, shell, "" if parent.name == "xargs" else parent.stdin)[1]
        stdin = "" if command.text == parent.stdin else parent.stdin
        if command.in_same_shell:
            return self._line(command, [shell], stdin)
        return [shell], self._apart(command, [shell.called_with(command.arguments)], stdin)[1]

    def _read(self, process: Process, shell: Shell) -> Outcome:
        first, *others = process.given.operands or ["REPLY"]
        lines = process.stdin.replace("\0", "\n").splitlines()
        if others or not 0 < len(lines) <= _MAX_STATES:
            return [shell.setting(dict.fromkeys([first, *others], marks.derived(process.stdin)))], ""
        return [shell.setting({first: line}) for line in lines], ""


def _holds(test: list[str]) -> bool | None:
    """The outcome of a test on known text. "0" also stands for what `$?`, `wc` and their like give."""
    if any(marks.ANY.search(word) for word in test):
        return None
    match test:
        case [left, "=" | "==" | "!=" | "-eq" | "-ne" as operator, right] if right != "0":
            return fnmatchcase(left, right) == (operator in ("=", "==", "-eq"))
        case ["-z" | "-n" as operator, text]:
            return bool(text) == (operator == "-n")
    return None
