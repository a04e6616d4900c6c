"""`--confine`: where an agent may write, and having the kernel hold it to that.

Bubblewrap's mounts come first: they also stop `chmod`, can protect a folder inside a writable one, and let an
agent's own sandbox work. Where user namespaces are forbidden, as in most containers, Landlock does the job.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidecar import agents, paths, policy
from sidecar.errors import SidecarError
from sidecar.registration import Confinement
from sidecar.workspace.git import GitError, Repository

_LEAST_LANDLOCK = 3  # before that, any file could be truncated
_PR_CAPBSET_DROP, _CAP_SYS_PTRACE, _CAP_SYS_ADMIN = 24, 19, 21


class _Places(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    temporary: list[str]
    devices: list[str]
    caches: dict[str, list[str]]


class Entrance(NamedTuple):
    """A new process calls `enter` between fork and exec, and is then confined with all that it starts."""

    enter: Callable[[], None]
    descriptors: tuple[int, ...]  # they must stay open until then


UNCONFINED = Entrance(lambda: None, ())


class CannotConfine(SidecarError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot confine the agent, so it was not started: {cause}")


def plan(
    project: Path | None,
    profile: agents.Profile,
    granted: tuple[str, ...],
    env: Mapping[str, str],
    *,
    has_sandbox: bool,
) -> Confinement:
    """`granted` is the `writable` setting. The agent's own folders and the caches are made if need be."""
    if project is None:
        raise CannotConfine("the home folder is no project, so start it in one")
    places = policy.load("confine.toml", _Places)
    chosen = [project / agents.expand("~/" if path == "~" else path, env) for path in granted]
    if missing := [path for path in chosen if not path.exists()]:
        raise CannotConfine(f"{missing[0]}, which the `writable` setting names, does not exist")
    installed = (caches for name, caches in places.caches.items() if shutil.which(name, path=env.get("PATH")))
    for path in _absolute([*profile.writable, *(cache for caches in installed for cache in caches)], env):
        _make(path)
    # An unknown command, such as a shell, may start any agent.
    may_start = agents.known() if profile.name == agents.GENERIC else [profile]
    usual = [
        path for group in (*places.caches.values(), *(each.writable for each in may_start)) for path in group
    ]
    with contextlib.suppress(GitError):
        chosen += Repository(project).folders() if (project / ".git").is_file() else ()
    home = agents.expand("~/", env).resolve()
    closed = [paths.state_path(), paths.config_dir()]
    closed += [home] * (not any(home.is_relative_to(path.resolve()) for path in chosen))
    return Confinement(
        writable=_existing([project, *chosen, *_absolute([*usual, *places.temporary], env)]),
        read_only=_existing(closed),
        needs_mounts=has_sandbox,
    )


def _absolute(written: list[str], env: Mapping[str, str]) -> list[Path]:
    return [path for each in written if (path := agents.expand(each, env)).is_absolute()]


def _existing(found: list[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.realpath(path) for path in found if os.path.exists(path)))  # noqa: PTH110


def _make(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.suffix == ".json":
            with paths.create(path) as file:
                file.write(b"{}")
        else:
            path.mkdir(mode=0o700, parents=True)


@contextlib.contextmanager
def entrance(limits: Confinement | None) -> Iterator[Entrance]:
    with contextlib.ExitStack() as held:
        if limits is None:
            yield UNCONFINED
        elif sys.platform != "linux":
            raise CannotConfine("that needs Linux")
        elif isinstance(mounted := _by_mounts(limits, held), str):
            yield _by_landlock(limits, held, why_no_mounts=mounted)
        else:
            yield mounted


def _by_mounts(limits: Confinement, held: contextlib.ExitStack) -> Entrance | str:
    """Or why not. Bubblewrap only builds the namespace: as the agent's parent it would pass no signal on."""
    import ctypes

    if sys.platform != "linux":
        return "that needs Linux"
    if not (program := shutil.which("bwrap")):
        return "bubblewrap is not installed"
    disks = [str(path) for path in Path("/dev").iterdir() if path.is_block_device() and not path.is_symlink()]
    mounts = {"/dev": "--dev-bind", "/proc": "--bind"} | dict.fromkeys(limits.writable, "--bind")
    mounts |= dict.fromkeys([*limits.read_only, *disks], "--ro-bind")
    options = [word for path in sorted(mounts) for word in (mounts[path], path, path)]
    argv = [program, "--ro-bind", "/", "/", *options, "/bin/sh", "-c", "echo $$; read _"]
    pipe, kinds = subprocess.PIPE, ["user", "mnt"] if os.geteuid() else ["mnt"]
    with subprocess.Popen(argv, env={}, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as builder:
        assert builder.stdout
        if not (pid := builder.stdout.readline().strip()):
            return builder.communicate()[1].strip()
        if os.geteuid() and Path(f"/proc/{pid}/ns/user").samefile("/proc/self/ns/user"):
            return "bubblewrap is installed setuid, without user namespaces"
        namespaces = tuple(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds)
    for namespace in namespaces:
        held.callback(os.close, namespace)
    prctl = ctypes.CDLL(None).prctl

    def enter() -> None:
        folder = Path.cwd()
        for namespace in namespaces:
            os.setns(namespace)
        os.chdir(folder)
        for capability in (_CAP_SYS_ADMIN, _CAP_SYS_PTRACE):  # or root could mount it all writable again
            if prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0):
                raise PermissionError

    return Entrance(enter, namespaces)


def _by_landlock(limits: Confinement, held: contextlib.ExitStack, why_no_mounts: str) -> Entrance:
    from landlockpy import AccessFS, AccessNet, Ruleset, abi_version

    if limits.needs_mounts:
        raise CannotConfine(f"its own sandbox works only inside bubblewrap ({why_no_mounts})")
    if abi_version() < _LEAST_LANDLOCK:
        raise CannotConfine(f"that needs Linux 6.2 with Landlock, or bubblewrap ({why_no_mounts})")
    of_files = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    rights = of_files | AccessFS.REFER
    for right in AccessFS:
        if str(right.name).startswith(("MAKE_", "REMOVE_")):
            rights |= right
    rules = held.enter_context(Ruleset(handled_fs=rights, handled_net=AccessNet.NONE))
    places = policy.load("confine.toml", _Places)
    devices = [device for name in places.devices for device in Path("/dev").glob(name)]
    outputs = [path for path in map(Path, ("/dev/stdout", "/dev/stderr")) if path.is_file()]
    for path in [*map(Path, limits.writable), *devices, *outputs]:
        # Landlock only allows, so nothing inside an allowed folder can be protected.
        if not (inside := [each for each in limits.read_only if Path(each).is_relative_to(path)]):
            rules.allow_path(path, rights if path.is_dir() else of_files)
        elif str(path) not in places.temporary or path == Path(os.environ.get("TMPDIR") or "/tmp"):
            raise CannotConfine(f"only bubblewrap can protect {inside[0]} inside {path} ({why_no_mounts})")
    return Entrance(rules.restrict, (rules.fileno(),))
