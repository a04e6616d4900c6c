"""The project's own scripts that a command is about to run: shell scripts, Makefile targets, package scripts.

What cannot be read here is passed over: the command then runs unseen, as any other program does.
"""

# ruff: noqa: PTH120  (pathlib raises on a path that is too long, or not ours to see)

import functools
import os.path
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from sidecar.syntax.arguments import SHELLS, shell_arguments
from sidecar.syntax.line import MAX_CHARS
from sidecar.syntax.scripts import UNKNOWN
from sidecar.verdicts import rules
from sidecar.verdicts.process import Process

_SHEBANG = re.compile(r"#!.*\b(ba|z|da|k)?sh\b")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)?([\w.-]+) *(:{0,3}|[?+!])=[ \t]*(.*)")
_RULE = re.compile(r"([^\s:=#][^:=#]*)::?([^;#]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$(?:\(((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)|\{([^{}]*+)\}|(.))")
_MAX_TARGETS = 200
_MAX_LEVELS = 8


@dataclass(frozen=True, slots=True)
class Task:
    name: str  # as the person would know it
    text: str
    folder: str
    arguments: tuple[str, ...] = ()  # from $0 on


def tasks_of(process: Process) -> Iterator[Task]:
    if process.name == "make":
        yield from _make(process)
    elif process.name in ("npm", "pnpm", "yarn", "bun"):
        yield from _package_scripts(process)
    elif process.name in SHELLS:
        given = shell_arguments([process.name, *process.args])
        if given.operands and not given.has("-c", "-n", "-s"):
            yield from _shell_script(process, given.operands, is_shell=True)
    elif process.name in ("source", ".") and process.args:
        yield from _shell_script(process, process.args, is_shell=True)
    elif "/" in process.word:
        yield from _shell_script(process, [process.word, *process.args], is_shell=False)


def _shell_script(process: Process, argv: list[str], *, is_shell: bool) -> Iterator[Task]:
    text = process.disk.script(process.path(argv[0]))
    if text and (is_shell or _SHEBANG.match(text) or (argv[0].endswith(".sh") and text[:2] != "#!")):
        yield Task(argv[0], text, process.folder, tuple(argv))


class _Package(msgspec.Struct):
    scripts: dict[str, object] = {}


def _package_scripts(process: Process) -> Iterator[Task]:
    given = process.given
    if process.name == "bun" and given.operands[:1] in (["build"], ["test"]):
        return  # its own, whatever scripts there are
    words = given.operands[given.operands[:1] in (["run"], ["run-script"]) :]
    is_named = words[:1] == ["workspace"]  # as in `yarn workspace api build`
    words = words[2 * is_named :]
    if not (words := words[words[:1] in (["exec"], ["dlx"], ["run"]) :]):
        return
    # A script of another package in the workspace is not followed; that of the root would be the wrong one.
    is_elsewhere = is_named or given.has("--workspace", "--filter", "-F", *["-w"] * (process.name == "npm"))
    start = process.path(next(iter(given.values("--prefix", "-C", "--dir", "--cwd")), "."))
    folder, scripts = _nearest_package(process, os.path.normpath(start))
    name, *rest = words
    if name not in scripts or is_elsewhere:
        if process.name != "npm" and name in rules.irreversible_programs():  # as in `pnpm prisma …`
            yield Task("", shlex.join(process.args[process.args.index(name) :]), process.folder)
        return
    passed = process.args[process.args.index(name) + 1 :] if process.name != "npm" else rest
    for each in (f"pre{name}", name, f"post{name}"):
        if isinstance(text := scripts.get(each), str):
            added = shlex.join(word for word in passed if word != "--" and each == name)
            yield Task(f"the script {each}", f"{text} {added}", folder)


def _nearest_package(process: Process, folder: str) -> tuple[str, dict[str, object]]:
    while not (text := process.disk.script(f"{folder}/package.json")):
        if folder in (process.disk.places.project, os.path.dirname(folder)):
            return folder, {}
        folder = os.path.dirname(folder)
    try:
        return folder, msgspec.json.decode(text, type=_Package).scripts
    except (ValueError, RecursionError):
        return folder, {}


@dataclass(frozen=True, slots=True)
class _Makefile:
    variables: dict[str, str]
    needs: dict[str, list[str]]  # by the targets as written, in their order
    recipes: dict[str, list[str]]


@functools.lru_cache(maxsize=4)
def _read_makefile(text: str) -> _Makefile:
    """Both sides of a conditional are taken."""
    found = _Makefile({}, defaultdict(list), defaultdict(list))
    targets = ""
    text = re.sub(r"(?ms)^define .*?(?:^endef|\Z)", "", text.replace("\r\n", "\n"))
    for line in re.sub(r"\\\n[ \t]*", " ", text).splitlines():
        if line.startswith("\t"):
            found.recipes[targets].append(line)
        elif assignment := _ASSIGNMENT.match(line.strip()):
            name, operator, value = assignment.groups()
            value = UNKNOWN.replace("$", "$$") if operator == "!" else value.partition("#")[0].strip()
            if operator == "+":
                value = f"{found.variables.get(name, '')} {value}"
            if operator != "?" or name not in found.variables:
                found.variables[name] = value
        elif (rule := _RULE.match(line)) and "=" not in rule[2]:
            targets = rule[1]
            found.needs[targets].append(rule[2])
            found.recipes[targets] += [rule[3]] if rule[3] else []
    return found


def _make(process: Process) -> Iterator[Task]:
    given = process.given
    folder = os.path.normpath(process.path("/".join(given.values("-C", "--directory")) or "."))
    names = given.values("-f", "--file") or _MAKEFILES
    text = next(filter(None, (process.disk.script(os.path.join(folder, name)) for name in names)), "")  # noqa: PTH118
    if not text or given.has("-n", "--dry-run", "--just-print", "-q", "--question"):
        return
    makefile = _read_makefile(text)
    variables = {"MAKE": "make", "RM": "rm -f", "CURDIR": folder} | makefile.variables
    variables |= dict(word.split("=", 1) for word in given.operands if "=" in word)
    expand = _Variables(variables).expand
    written_as = defaultdict(list)
    for targets in makefile.needs:
        for target in expand(targets).split():
            written_as[target].append(targets)
    goals = [word for word in given.operands if "=" not in word and not word.isdigit()]  # as in `-j 4`
    first = (target for target in written_as if not target.startswith(".") and "%" not in target)
    goals = goals or [variables.get(".DEFAULT_GOAL") or next(first, "")]
    for target in goals:
        variables["@"] = target
        for targets in written_as.get(target, ()):
            needed = expand(" ".join(makefile.needs[targets])).split()
            new = [name for name in needed if name in written_as and name not in goals]
            goals += new[: max(_MAX_TARGETS - len(goals), 0)]
            for line in makefile.recipes.get(targets, ()):
                yield Task(f"the target {target}", expand(line).lstrip("\t @+-"), folder)


@dataclass(slots=True)
class _Variables:
    values: dict[str, str]
    room: int = MAX_CHARS  # for values that are built from other values

    def expand(self, text: str, level: int = 0) -> str:
        """What the Makefile does not set is left to the shell, which may have it from the environment."""

        def value(found: re.Match[str]) -> str:
            name = found[1] or found[2] or found[3] or ""
            if name == "$":
                return name
            if name not in self.values or level > _MAX_LEVELS or self.room < 0:
                return f"${{{name}}}" if name.isidentifier() and name not in self.values else UNKNOWN
            self.room -= len(self.values[name]) + 10
            return self.expand(self.values[name], level + 1)

        return _REFERENCE.sub(value, text) if "$" in text else text
