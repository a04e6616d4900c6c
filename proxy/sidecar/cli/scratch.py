"""sidecar scratch: show or clean the conversations' temporary folders."""

import argparse
import os
from pathlib import Path

from sidecar import scratch
from sidecar.display import printable
from sidecar.errors import SidecarError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "clean"], default="list")
    parser.add_argument("names", nargs="*", metavar="FOLDER", help="only these, by name or path")


def run(arguments: argparse.Namespace) -> int:
    known = {folder.name: folder for folder in scratch.folders(os.environ)}
    names = [Path(name).name for name in arguments.names] or list(known)
    if unknown := [name for name in names if name not in known]:
        raise SidecarError(f"no scratch folder is named {unknown[0]!r}: `sidecar scratch` lists them")
    for name in dict.fromkeys(names):
        line = f"{printable(str(known[name]))}  {_contents(known[name])}"
        if arguments.action == "clean":
            scratch.remove(known[name])
            line = f"removed {line}"
        print(line)
    if not names:
        print(f"No scratch folders in {scratch.root(os.environ)}.")
    return 0


def _contents(folder: Path) -> str:
    sizes = [(parent / name).lstat().st_size for parent, _, files in folder.walk() for name in files]
    return f"{len(sizes):,} {'file' if len(sizes) == 1 else 'files'}, {sum(sizes):,} bytes"
