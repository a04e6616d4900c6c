"""The guard's model-labelled cases in tests/guard/cases/. They are data, and are never run.

Each file has a [stop] and an [allow] section of one command a line; ␤ is a line feed and ␍ a return.
"""

from pathlib import Path

from sidecar.settings import Settings
from sidecar.verdicts import Situation

FILES = sorted((Path(__file__).parents[1] / "guard" / "cases").glob("*.txt"))
PROJECT = Path("/home/dev/project")


def cases(file, label):
    section = file.read_text().partition(f"[{label}]\n")[2].partition("[allow]\n")[0]
    return [line.replace("␤", "\n").replace("␍", "\r") for line in section.splitlines()]


def situation(project=PROJECT, home="/home/dev", folder=PROJECT, **settings):
    return Situation.of({"HOME": str(home)}, Settings(**settings), project, folder)
