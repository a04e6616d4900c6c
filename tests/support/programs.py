"""Marks for tests that need more than uv and git."""

import shutil
import sys

import pytest

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"  # all that a workspace sees


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def needs_linux(why):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"needs Linux, for {why}")
