"""Following a line as a shell would, without running anything, and showing each step to an inspector.

After a branch, the shell may be in more than one state, and each is followed. `&&` is taken to succeed.
"""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from sidecar.syntax import Redirect, Unreadable, parse
from sidecar.syntax.arguments import wrapped
from sidecar.syntax.tree import Compound, Node, Simple, Substitution
from sidecar.verdicts import marks, programs
from sidecar.verdicts.checks import CHARS_PER_STEP, Inspector
from sidecar.verdicts.process import SOCKETS, Disk, Process
from sidecar.verdicts.programs import Line
from sidecar.verdicts.shell import ALIAS, Expander, Shell, merged
from sidecar.verdicts.situation import Situation, absolute

_MAX_DEPTH = 100
_MAX_STATES = 12
_STEPS_WITH_STATES = 4000  # after these, a long script is followed in one merged state
_DEFERRED = "deferred "  # starts the name of a variable that marks the states in which a trap was set
_DECLARES = ("export", "local", "declare", "typeset", "readonly")

type Outcome = tuple[list[Shell], str]  # the states that the shell may be left in, and what was printed


class Walk:
    def __init__(self, situation: Situation, inspector: Inspector) -> None:
        self._situation = situation
        self._inspector = inspector
        self._disk = Disk(situation.places)
        self._functions: dict[str, Node] = {}
        self._called: set[str] = set()
        self._at_exit: dict[str, Node] = {}  # traps, and functions, which a later call may use
        self._readers: list[tuple[Node, Shell]] = []  # `>(…)`, waiting for their command's output
        self._running: list[str] = []  # the functions and subshells that we are inside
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
                self._node(body, [shell for shell in shells if _DEFERRED + name in shell.variables], "")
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
                printed.append(stdin)
            case "subshell" | "background":
                self._running.append(f"({node.kind})")
                printed.append(self._apart(node.body[0], shells, stdin)[1])
                self._running.pop()
            case "choice":
                return self._either([self._node(child, shells, stdin) for child in node.body])
            case "optional" | "for":
                return self._either([(shells, ""), self._node(node.body[0], shells, stdin)])
            case "function":
                self._functions[node.name] = node.body[0]
                shells = self._defer(node.name, node.body[0], shells)
        return shells, "".join(printed)

    def _redirected(self, node: Node, shell: Shell, stdin: str) -> Outcome:
        expander = Expander(shell, self._situation, lambda part: self._substitute(part, shell, stdin))
        source = stdin
        outputs = []
        for redirect in node.redirects:
            text = expander.text(redirect.target)
            if redirect.operator in ("<<", "<<<"):
                source = text
            elif redirect.operator == "<":
                self._inspector.touch("read", path := absolute(text, shell.folder))
                source = self._disk.read(path)
            elif redirect.writes_file:
                outputs.append((redirect, absolute(text, shell.folder)))
        if isinstance(node, Simple):
            shells, printed = self._simple(node, expander, source)
        else:
            shells, printed = self._with_words(node, expander, source)
        while self._readers:
            reader, its_shell = self._readers.pop()
            self._node(reader, [its_shell], source + printed)
        for redirect, path in outputs:
            printed = self._write(redirect, path, printed)
        return shells, printed

    def _write(self, redirect: Redirect, path: str, printed: str) -> str:
        """Returns what is left for the pipe."""
        appends = redirect.operator in (">>", "&>>", "<>")
        self._disk.write(path, printed, appends=appends)
        self._inspector.touch("change" if appends else "replace", path)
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
        shell = expander.shell
        variables = expander.assignments(node.assignments)
        self._inspector.spend("".join(variables.values()), len(shell.variables) // 100)
        if not node.words:
            return [shell.setting(variables)], "" if variables else stdin  # `$(< file)` prints the file
        if node.words[0].text in _DECLARES and "=" in node.words[-1].text:
            return [shell.setting(expander.assignments(node.words[1:]))], ""
        inner = shell.setting(variables)
        shells, printed = self._command(expander.arguments(node.words), inner, stdin)
        if node.words[0].text in ("cd", "pushd") and not (node.is_tested or shell.exits_on_error):
            shells = [self._perhaps_stuck(shell, state) for state in shells]
        return [shell if state is inner else state for state in shells], printed

    def _perhaps_stuck(self, before: Shell, after: Shell) -> Shell:
        """Unless the first folder is on this disk, the disk says nothing of the second."""
        start = before.stuck_in or before.folder
        may_fail = self._disk.has_folder(start) and not self._disk.has_folder(after.folder)
        return replace(after, stuck_in=start) if may_fail else after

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
            shells, printed = self._command(inner.argv, inside, process.stdin)
            return shells if process.name in ("builtin", "command") else [shell], printed
        if process.name in ("read", "mapfile", "readarray"):
            return self._read(process, shell)
        if process.name == "trap" and len(process.given.operands) > 1:
            return self._defer(str(process), parse(process.given.operands[0]), [shell]), ""
        if outcomes := [self._indirect(each, shell, process) for each in programs.run_by(process)]:
            shells, printed = self._either(outcomes)
            prints_too = process.is_among("interpreters") or process.is_among("pickers")
            return shells, printed + programs.printed_by(process) if prints_too else printed
        printed = programs.printed_by(process)
        for name, text in programs.written_by(process, printed):
            self._disk.write(process.path(name), text)
        for name in {"mkdir": process.args, "mktemp": [printed]}.get(process.name, ()):
            self._disk.make_folder(process.path(name))
        return [shell.after(process.name, process.args, self._situation.places.home)], printed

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
