"""The project's own scripts that a command is about to run: shell scripts, package scripts, and the like.

What cannot be read here is passed over: the command then runs unseen, as any other program does.
"""

# ruff: noqa: PTH120, PTH207  (pathlib raises on a path that is too long, or not ours to see)

import functools
import glob
import itertools
import os.path
import re
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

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
_INCLUDE = re.compile(r"^[-s]?include +([^\n#]+)", re.MULTILINE)
_JUST_VALUE = re.compile(
    r"""^(?:export |alias )?([\w-]++) *+:= *+(?:"([^"\n]*)"|'([^'\n]*)'|([\w-]+)) *$""", re.M
)
_JUST_RECIPE = re.compile(
    r"^@?([\w-]++)((?:[^:'\"\n]|'[^'\n]*'|\"[^\"\n]*\")*+):(?!=)(.*)((?:\n(?:[ \t].*|$))*+)", re.M
)
_JUST_PARAMETER = re.compile(r"""([+*]?)\$?([\w-]+)(?:=(?:"([^"]*)"|'([^']*)'|(\S+)))?""")
_PLACEHOLDER = re.compile(r"\{\{([^{}]*+)\}\}")
_MAX_TARGETS = 200
_MAX_LEVELS = 8
_MAX_VALUE = 300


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
    elif process.name in ("run-s", "run-p", "npm-run-all", "turbo", "lerna"):
        yield from _several_scripts(process)
    elif process.name == "just":
        yield from _just(process)
    elif process.name == "task":
        yield from _taskfile(process)
    elif process.name == "composer":
        yield from _composer(process)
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


def _nearest(process: Process, folder: str, *names: str) -> tuple[str, str]:
    """The first folder from here up to the project's that has one of these files, and that file's text."""
    while not (text := next(filter(None, (process.disk.script(f"{folder}/{name}") for name in names)), "")):
        if folder in (process.disk.places.project, os.path.dirname(folder)):
            break
        folder = os.path.dirname(folder)
    return folder, text.replace("\r\n", "\n")


class _Package(msgspec.Struct):
    name: object = ""
    scripts: dict[str, object] = {}
    workspaces: list[str] | dict[str, list[str]] = []


def _nearest_package(process: Process, folder: str, file: str = "package.json") -> tuple[str, _Package]:
    folder, text = _nearest(process, os.path.normpath(folder), file)
    try:
        return folder, msgspec.json.decode(text, type=_Package)
    except (ValueError, RecursionError):
        return folder, _Package()


def _package_scripts(process: Process) -> Iterator[Task]:
    given = process.given
    if process.name == "bun" and given.operands[:1] in (["build"], ["test"]):
        return  # its own, whatever scripts there are
    words = given.operands[given.operands[:1] in (["run"], ["run-script"]) :]
    chosen = given.values("--workspace", "--filter", "-F", *["-w"] * (process.name == "npm"))
    if words[:1] == ["workspace"]:  # as in `yarn workspace api build`
        chosen, words = words[1:2], words[2:]
    if not (words := words[words[:1] in (["exec"], ["dlx"], ["run"]) :]):
        return
    start = process.path(next(iter(given.values("--prefix", "-C", "--dir", "--cwd")), "."))
    packages = [_nearest_package(process, start)]
    if chosen or given.has("-r", "--recursive", "--workspaces"):
        packages = list(_members(process, *packages[0], chosen or ["*"]))
    name, *rest = words
    packages = [(folder, package) for folder, package in packages if name in package.scripts]
    if not packages and process.name != "npm" and name in rules.irreversible_programs():  # `pnpm prisma …`
        yield Task("", shlex.join(process.args[process.args.index(name) :]), process.folder)
    passed = process.args[process.args.index(name) + 1 :] if process.name != "npm" else rest
    for (folder, package), each in itertools.product(packages, (f"pre{name}", name, f"post{name}")):
        if isinstance(text := package.scripts.get(each), str):
            added = shlex.join(word for word in passed if word != "--" and each == name)
            yield Task(f"the script {each}", f"{text} {added}", folder)


def _several_scripts(process: Process) -> Iterator[Task]:
    given = process.given
    if process.name in ("turbo", "lerna"):
        filters = [f"--filter={each}" for each in given.values("--filter", "-F", "--scope")]
        for name in given.operands:
            yield Task("", shlex.join(["pnpm", "-r", *filters, "run", name]), process.folder)
        return
    folder, package = _nearest_package(process, process.folder)
    for name in package.scripts:
        if any(fnmatchcase(name, wanted) for wanted in given.operands):
            yield Task("", shlex.join(["npm", "run", name]), folder)


def _members(process: Process, root: str, top: _Package, chosen: list[str]) -> Iterator[tuple[str, _Package]]:
    """The packages of a workspace that are chosen, by name or by folder."""
    listed = top.workspaces.get("packages", []) if isinstance(top.workspaces, dict) else top.workspaces
    listed += re.findall(
        r"""(?m)^ *- *['"]?([\w./*-]+)""", process.disk.script(f"{root}/pnpm-workspace.yaml")
    )
    patterns = (pattern for pattern in listed if pattern.isprintable() and pattern.count("*") < 4)
    files = (file for pattern in patterns for file in glob.iglob(f"{pattern}/package.json", root_dir=root))
    for place in map(os.path.dirname, itertools.islice(files, _MAX_TARGETS)):
        folder, package = _nearest_package(process, f"{root}/{place}")
        names = os.path.normpath(place), str(package.name), str(package.name).rpartition("/")[2]
        if any(fnmatchcase(name, wanted.strip("./")) for name in names for wanted in chosen):
            yield folder, package


def _composer(process: Process) -> Iterator[Task]:
    folder, package = _nearest_package(process, process.folder, "composer.json")
    for name in [word for word in process.given.operands if word not in ("run", "run-script")][:1]:
        for line in _as_list(package.scripts.get(name)):
            text = re.sub("^@", "composer ", re.sub("^@(?=php |composer )", "", str(line)))
            yield Task(f"the script {name}", text, folder)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _filled(text: str, values: Mapping[str, object]) -> str:
    """With what is known of each `{{name}}`."""

    def value(found: re.Match[str]) -> str:
        known = values.get(found[1].strip(" .-"))
        return known if isinstance(known, str) and len(known) <= _MAX_VALUE else UNKNOWN

    return _PLACEHOLDER.sub(value, text)


def _just(process: Process) -> Iterator[Task]:
    given = process.leading
    names = given.values("-f", "--justfile") or ("justfile", "Justfile", ".justfile")
    folder, text = _nearest(process, process.folder, *names)
    if given.has(
        "-n", "--dry-run", "-l", "--list", "-s", "--show", "--summary", "--dump", "--evaluate", "--fmt"
    ):
        return
    recipes = {name: rest for name, *rest in _JUST_RECIPE.findall(text)}
    values = {name: "".join(value) for name, *value in _JUST_VALUE.findall(text)}
    overrides = list(itertools.takewhile(lambda word: "=" in word, given.operands))
    values |= dict(word.split("=", 1) for word in overrides)
    words = given.operands[len(overrides) :] or list(recipes)[:1]
    while words and (recipe := recipes.get(name := words.pop(0)) or recipes.get(values.get(name, ""))):
        parameters, needs, body = recipe
        known = dict(values)
        for takes_all, parameter, *default in _JUST_PARAMETER.findall(parameters):
            count = len(words) if takes_all else 1
            known[parameter], words = " ".join(words[:count]) or "".join(default), words[count:]
        for needed in re.findall(r"\([^()]*\)|[\w-]+", needs.partition("#")[0]):
            yield Task(
                f"the recipe {name}", shlex.join(["just", *overrides]) + f" {needed.strip('()')}", folder
            )
        script = textwrap.dedent(_filled(body, known)).strip()
        lines = [line.lstrip("\t @-") for line in script.replace("\\\n", " ").splitlines()]
        if script.startswith("#!"):
            lines = [script] if _SHEBANG.match(script) else []
        yield from (Task(f"the recipe {name}", line, folder) for line in lines)


@functools.lru_cache(maxsize=4)
def _read_yaml(text: str) -> object:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return None


def _field(value: object, name: str) -> dict[str, object]:
    return inner if isinstance(value, dict) and isinstance(inner := value.get(name), dict) else {}


def _taskfile(process: Process) -> Iterator[Task]:
    given = process.given
    folder, text = _nearest(process, process.folder, "Taskfile.yml", "Taskfile.yaml", "taskfile.yml")
    if not text or given.has("-n", "--dry", "-l", "--list", "-a", "--list-all", "--summary", "--status"):
        return
    overrides = [word for word in given.operands if "=" in word]
    for name in [word for word in given.operands if "=" not in word] or ["default"]:
        task = _field(_read_yaml(text), "tasks").get(name)
        task = task if isinstance(task, dict) else {"cmds": task}
        values = _field(_read_yaml(text), "vars") | _field(task, "vars")
        values |= dict(word.split("=", 1) for word in overrides)
        needs = [{"task": each} if isinstance(each, str) else each for each in _as_list(task.get("deps"))]
        inside = os.path.normpath(f"{folder}/{task['dir']}") if isinstance(task.get("dir"), str) else folder
        for step in (*needs, *_as_list(task.get("cmds") or task.get("cmd"))):
            match step:
                case str(line) | {"cmd": str(line)} | {"defer": str(line)}:
                    yield Task(f"the task {name}", _filled(line, values), inside)
                case {"task": str(other)}:
                    yield Task(f"the task {name}", shlex.join(["task", other, *overrides]), folder)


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
    included = (
        process.disk.script(os.path.join(folder, name))  # noqa: PTH118
        for pattern in " ".join(_INCLUDE.findall(text)).split()[:_MAX_LEVELS]
        for name in itertools.islice(glob.iglob(pattern, root_dir=folder), _MAX_LEVELS)
    )
    makefile = _read_makefile("\n".join([text, *included]))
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
