"""sidecar memory: list, search, show, forget or share what `memory=local` has kept."""

import argparse
import os
import time
from pathlib import Path

from sidecar import paths
from sidecar.display import printable
from sidecar.errors import SidecarError
from sidecar.ledger import memories
from sidecar.ledger.memories import Memory
from sidecar.ledger.store import Ledger

LINE_CHARS = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["list", "search", "show", "forget", "sync"], default="list"
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD|ID|URL",
        help="words to search for, memories' ids, or a git repository",
    )
    parser.add_argument("--all", action="store_true", help="with forget: every memory of this project")
    parser.add_argument("--everywhere", action="store_true", help="every project, not only this one")


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "sync":
        return _sync(arguments)
    project = None if arguments.everywhere else paths.current_project()
    if project is None and arguments.all and not arguments.everywhere:
        raise SidecarError(
            "this folder is in no project: add --everywhere to forget every project's memories"
        )
    ledger = Ledger.default()
    found = memories.latest(ledger, project)
    if arguments.action == "forget":
        chosen = found if arguments.all and not arguments.words else _by_id(found, arguments.words)
        memories.forget(ledger, [memory.id for memory in chosen])
        print(f"Forgot {len(chosen)} {'memory' if len(chosen) == 1 else 'memories'}.")
    elif arguments.action == "show":
        for memory in _by_id(found, arguments.words):
            print(printable(memory.text, keep="\n\t"))
    else:
        _list(found, [word.casefold() for word in " ".join(arguments.words).split()], project)
    return 0


def _sync(arguments: argparse.Namespace) -> int:
    from sidecar import redaction, settings
    from sidecar.services import memory_sync

    project = paths.current_project()
    if project is None or arguments.everywhere or len(arguments.words) > 1:
        raise SidecarError("sync is for one project and one repository: run it in the project's folder")
    current = settings.load(os.environ, project, {"secrets": "on"}).settings
    redact = redaction.redactor(os.environ, project, current)
    changes = memory_sync.sync(Ledger.default(), project, next(iter(arguments.words), None), redact)
    print(f"Memories: {', '.join(f'{count} {name}' for name, count in changes.items()) or 'nothing new'}.")
    if current.memory != "local":
        print("Agents are given these only after `sidecar set memory local`.")
    return 0


def _by_id(found: list[Memory], ids: list[str]) -> list[Memory]:
    known = {str(memory.id): memory for memory in found}
    if not ids:
        raise SidecarError("name a memory by its id, which `sidecar memory` lists")
    if unknown := [id for id in ids if id not in known]:
        raise SidecarError(f"no memory here has the id {unknown[0]!r}; --everywhere looks in other projects")
    return [known[id] for id in dict.fromkeys(ids)]


def _list(found: list[Memory], words: list[str], project: Path | None) -> None:
    matching = [memory for memory in found if all(word in memory.text.casefold() for word in words)]
    for memory in matching:
        text = " ".join(memory.text.split())
        start = max(text.casefold().find(words[0]) - LINE_CHARS // 4, 0) if words else 0
        day = time.strftime("%Y-%m-%d", time.localtime(memory.at))
        where = "" if project else f"{memory.project}  "
        print(printable(f"{memory.id:>4}  {day}  {where}{text[start : start + LINE_CHARS]}"))
    if not found:
        print("No memories here. With `sidecar set memory local`, each compaction summary is kept.")
    elif not matching:
        print("No memory holds those words.")
