"""A user's machine in a temporary folder: a home, a repository, and an environment built from nothing."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import psutil

from support import crashes

SCRIPTS = Path(sys.executable).parent
SIDECAR = str(SCRIPTS / "sidecar")
_IDLE_AGENT = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class Workspace:
    """With a provider, the user is behind it as a company proxy, so the real host names lead to it."""

    def __init__(self, folder, provider=None):
        self.provider = provider
        self.home, self.project, self.bin, temporary = (
            folder / name for name in ("home", "shop", "bin", "tmp")
        )
        for path in (self.home, self.project, self.bin, temporary):
            path.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:/usr/local/bin:/usr/bin:/bin",
            "TMPDIR": str(temporary),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "ENGRAM_HTTP_URL": "off",
            **(provider.proxy_env if provider else {}),
        }
        crashes.watch(self.home / ".local/state")
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.run("git", "init", "-q", "-b", "main").check_returncode()

    def add_program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def add_rtk(self):
        (self.bin / "rtk").symlink_to(SCRIPTS / "rtk")

    def run(self, *argv, env=None, timeout=150):
        with self._start(argv, env, stdin=subprocess.DEVNULL) as process:
            stdout, stderr = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def sidecar(self, *arguments, env=None):
        return self.run(SIDECAR, *arguments, env=env)

    @contextlib.contextmanager
    def running(self, *flags, env=None):
        """A live `sidecar run`. It yields the environment that its agent was given, for a client to use."""
        argv = [SIDECAR, "run", *flags, "--", sys.executable, "-c", _IDLE_AGENT]
        with self._start(argv, env, stdin=subprocess.PIPE) as process:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield json.loads(line)
            _, self.exit_line = process.communicate(timeout=30)

    @contextlib.contextmanager
    def _start(self, argv, env, stdin):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            argv, cwd=self.project, env=self.env | (env or {}), text=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)


def kill_tree(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
