"""The guard's model-labelled cases in tests/guard/cases/. They are data, and are never run.

Each file has a [stop] and an [allow] section of one command a line; ␤ is a line feed and ␍ a return.
"""

import os
import subprocess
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


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    """In a repository that the caller has made. Its commits are old, so that no conversation made them."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_COMMITTER_DATE": "2020-01-01T00:00Z"}
    author = ["-c", "user.name=Dev", "-c", "user.email=dev@example.test"]
    subprocess.run(["git", *author, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def commit(folder):
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Work"]):
        git(folder, *arguments)
