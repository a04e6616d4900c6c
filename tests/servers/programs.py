"""Pinned copies of the real servers, installed into the tests' cache."""

import fcntl
import hashlib
import shutil
import subprocess

from support.installs import CACHE

# Each server's installer, and what that is asked for.
PACKAGES = {
    "llama-server": ("micromamba", "llama.cpp=9222=cpu*"),
    "ollama": ("micromamba", "ollama=0.24.0=cpu*"),
    "otel-tui": ("micromamba", "otel-tui=0.7.1"),
    "litellm": ("uv", "litellm[proxy]==1.108.22"),
    "gguf-dump": ("uv", "gguf>=0.17,<1"),  # for parrot.py
}


def install(name):
    """The server's program, or None if its installer is missing. It needs the registry only once."""
    installer, package = PACKAGES[name]
    folder = CACHE / f"{name}-{hashlib.sha256(package.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    prefix = folder / "env"
    commands = {
        "micromamba": [["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", package]],
        "uv": [["venv", "-q", "--clear", prefix], ["pip", "install", "-q", "--python", prefix, package]],
    }
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            if not shutil.which(installer):
                return None
            for arguments in commands[installer]:
                subprocess.run([installer, *arguments], cwd=folder, check=True)
            (folder / "installed").touch()
    return prefix / "bin" / name


def install_all():
    for name in PACKAGES:
        install(name)
