"""sidecar skills: list, show, install or trust skills."""

import argparse
import filecmp
import functools
import os
import shutil
from pathlib import Path

import trio

from sidecar import paths, settings
from sidecar.display import printable
from sidecar.errors import SidecarError
from sidecar.features.skills import directives, library
from sidecar.features.skills.library import AGENT_FOLDERS, Library, Skill
from sidecar.launch.terminal import caller
from sidecar.ledger.store import Ledger
from sidecar.verdicts import Situation


def configure(parser: argparse.ArgumentParser) -> None:
    actions = ["list", "show", "install", "trust", "distrust"]
    parser.add_argument("action", nargs="?", choices=actions, default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="install takes all of ours if none is named")
    parser.add_argument("--raw", action="store_true", help="show: leave live directives as they are written")
    parser.add_argument("--agent", choices=AGENT_FOLDERS, default="shared", help="install: whose folder")
    parser.add_argument("--to", type=Path, metavar="FOLDER", help="install: any other folder")
    parser.add_argument("--force", action="store_true", help="install: replace a skill that differs")


def run(arguments: argparse.Namespace) -> int:
    project = paths.current_project()
    current = settings.load(os.environ, project).settings
    found = library.load(Path.home(), project, current)
    if arguments.action == "list":
        _list(found)
    elif arguments.action == "install":
        target = arguments.to or Path.home() / AGENT_FOLDERS[arguments.agent]
        return _install(_sources(found, arguments.names), target, force=arguments.force)
    elif not arguments.names:
        raise SidecarError(f"name the skill to {arguments.action}: `sidecar skills` lists them")
    for skill in map(found.named, arguments.names if arguments.action != "list" else ()):
        if arguments.action == "show":
            folder = project or Path.cwd()
            _show(skill, Situation.of(os.environ, current, project, folder), folder, raw=arguments.raw)
        else:
            _trust(skill, trusted=arguments.action == "trust")
    return 0


def _list(found: Library) -> None:
    ledger, width = Ledger.default(), max(map(len, found.skills), default=0)
    for skill in found.skills.values():
        origin = skill.origin if skill.is_trusted(ledger) else "untrusted"
        print(printable(f"{skill.name:<{width}}  {origin:<10}  {skill.description[:200]}"))
    for problem in found.problems:
        print(printable(f"left out: {problem}"))


def _show(skill: Skill, situation: Situation, folder: Path, *, raw: bool) -> None:
    expand = functools.partial(directives.expand, is_trusted=skill.is_trusted(Ledger.default()))
    print(printable(skill.body if raw else trio.run(expand, skill.body, situation, folder), keep="\n\t"))


def _trust(skill: Skill, *, trusted: bool) -> None:
    if skill.origin != "repository":
        raise SidecarError(f"{skill.name} is not a repository's skill, so it is always trusted")
    if trusted:
        caller.refuse_agent("skills trust")
    skill.set_trust(Ledger.default(), trusted=trusted)
    print(printable(f"{skill.file} is {'trusted until it changes' if trusted else 'not trusted'}."))
    for command in directives.commands_in(skill.body) if trusted else ():
        print(printable(f"  runs, if it only reads: {command}"))


def _sources(found: Library, names: list[str]) -> list[Skill]:
    ours = {file.parent.name: file for file in sorted(library.SHIPPED.glob("*/SKILL.md"))}
    skills = [
        library.read_skill(ours[name], "shipped") if name in ours else found.named(name)
        for name in names or ours
    ]
    if untrusted := [skill.name for skill in skills if not skill.is_trusted(Ledger.default())]:
        raise SidecarError(f"{untrusted[0]} is a repository's skill: read it, then `sidecar skills trust` it")
    return skills


def _install(skills: list[Skill], target: Path, *, force: bool) -> int:
    status = 0
    for skill in skills:
        copy = target / skill.name / skill.file.name
        try:
            if copy.is_file() and filecmp.cmp(skill.file, copy, shallow=False):
                outcome = "already there"
            elif copy.parent.exists() and not force:
                outcome, status = "left alone, as it differs (--force replaces it)", 1
            else:
                shutil.copytree(skill.file.parent, copy.parent, symlinks=True, dirs_exist_ok=True)
                outcome = "installed"
        except OSError as error:
            raise SidecarError(
                f"cannot install {skill.name} in {target}: {error.strerror or error}"
            ) from error
        print(printable(f"{copy.parent}: {outcome}"))
    return status
