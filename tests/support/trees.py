"""Projects on disk for checkpoints: making them, wrecking them at random, and comparing them."""

import contextlib
import os
import shutil
import stat
import subprocess
from pathlib import Path

from sidecar.settings import Settings
from sidecar.workspace import revert
from sidecar.workspace.checkpoints import Checkpoints

NAMES = ["a", "b.txt", "src", "my notes.md", "-rf", "naïve\n", "raw\udcff", ".env", "*", "dev.sqlite3", "lib"]


def git(folder, *arguments):
    options = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "gc.auto=0"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *options, *arguments], cwd=folder, env=env, check=True, capture_output=True)
    return done.stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--template=")
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", "work")


def picture(root):
    """Every path's mode and bytes."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(root))] = mode, content
    return found


class Project:
    def __init__(self, root, **settings):
        root.mkdir(exist_ok=True)
        self.root = root
        self.points = Checkpoints(root, Settings(**settings))

    @contextlib.contextmanager
    def call(self, text="a call", conversation="one", call_id="c", named=None):
        step = self.points.begin(text, conversation, call_id, named)
        yield step
        self.changes = self.points.finish(step)

    def sh(self, line, **options):
        with self.call(line, **options) as step:
            subprocess.run(["sh", "-ec", line], cwd=self.root, check=True, capture_output=True)
        return step

    def undo(self, to=None, *only, force=False):
        plan = revert.plan(self.points, to, only, force=force)
        self.undo_step = revert.apply(self.points, plan, "undo")
        return plan.left


def _content(random):
    size = random.choice([0, 1, 40, 40, 3000, 300_000])
    return random.choice([random.randbytes(size), (b"line %d\r\n" % random.randrange(9)) * (size // 8)])


def _paths(root):
    """Nothing beyond a link, so that a wreck stays within what the test made."""
    found = []
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name != ".git")
        found += [Path(folder, name) for name in folders + sorted(files)]
    return found


def _new_path(root, random):
    folders = [root, *(path for path in _paths(root) if path.is_dir() and not path.is_symlink())]
    return random.choice(folders) / f"{random.choice(NAMES)}{random.choice(['', '', '2'])}"


def _remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _create(path, random):
    _remove(path)
    kind = random.random()
    if kind < 0.3:
        path.mkdir(random.choice([0o755, 0o700]))
    elif kind < 0.4:
        path.symlink_to(random.choice([*NAMES, "."]))
    else:
        path.write_bytes(_content(random))
        path.chmod(random.choice([0o644, 0o644, 0o755, 0o600]))


def grow(root, random, *, with_git):
    """Committed, changed, untracked and ignored files, and a repository inside."""
    for _ in range(25):
        _create(_new_path(root, random), random)
    if with_git:
        commit(root, {".gitignore": ".env*\n*.sqlite3\nlib/\n", ".gitattributes": "*.txt text eol=crlf\n"})
        if random.random() < 0.5:
            git(root, "gc")
        commit(root / "nested", {"kept.txt": _content(random)})
    for _ in range(12):
        _create(_new_path(root, random), random)


def wreck_once(root, random):
    victim, place = random.choice(_paths(root) or [root / "a"]), _new_path(root, random)
    is_file, kind = victim.is_file() and not victim.is_symlink(), random.randrange(7)
    if kind == 0:
        _remove(victim)
    elif kind == 1:
        _create(victim, random)
    elif (
        kind == 2 and os.path.lexists(victim) and not (place.is_relative_to(victim) or os.path.lexists(place))
    ):
        victim.rename(place)
    elif kind == 3 and is_file:  # in place, and with the size and the time that it had
        status = victim.stat()
        victim.write_bytes(random.randbytes(status.st_size))
        os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif kind == 4 and victim.exists() and not victim.is_symlink():
        victim.chmod(random.choice([0o700, 0o750, 0o777]))
    elif kind == 5 and is_file and not os.path.lexists(place):
        place.hardlink_to(victim)
        place.write_bytes(_content(random))
    else:
        _create(place, random)
