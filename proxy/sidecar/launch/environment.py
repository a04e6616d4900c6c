"""A record, in the environment itself, of the variables that we changed and what they held before.

With it `sidecar env --unset` restores a shell, and a nested run starts from the user's own environment,
so that no request passes two proxies.
"""

import os
import zlib
from collections.abc import Mapping

CHANGED = "SIDECAR_CHANGED"  # NAME:checksum of the value that we gave it, …
ADDED_TO_PATH = "SIDECAR_ADDED_TO_PATH"
_WAS = "SIDECAR_WAS_"


def apply(env: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    changed = {name: value for name, value in changes.items() if env.get(name) != value and name != "PATH"}
    record = {_WAS + name: env[name] for name in changed if name in env}
    record[CHANGED] = ",".join(f"{name}:{_checksum(value)}" for name, value in changed.items())
    if "PATH" in changes:
        before = env.get("PATH", "").split(os.pathsep)
        added = (entry for entry in changes["PATH"].split(os.pathsep) if entry not in before)
        record[ADDED_TO_PATH] = os.pathsep.join(added)
    return {**env, **changes, **record}


def original(env: Mapping[str, str]) -> dict[str, str]:
    """The environment without our changes. What the user has set since is kept."""
    restored = {
        name: value for name, value in env.items() if not name.startswith((_WAS, CHANGED, ADDED_TO_PATH))
    }
    for entry in env.get(CHANGED, "").split(","):
        name, _, checksum = entry.partition(":")
        if name in restored and _checksum(env[name]) == checksum:
            del restored[name]
            if _WAS + name in env:
                restored[name] = env[_WAS + name]
    if env.get(ADDED_TO_PATH) and "PATH" in env:
        ours = env[ADDED_TO_PATH].split(os.pathsep)
        restored["PATH"] = os.pathsep.join(
            entry for entry in env["PATH"].split(os.pathsep) if entry not in ours
        )
    return restored


def _checksum(value: str) -> str:
    return f"{zlib.crc32(os.fsencode(value)):x}"
