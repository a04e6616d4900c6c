"""`[SECRET:<kind>:<tag>]`. The tag is an HMAC of the hidden text, and ends with a check of itself."""

import fcntl
import hmac
import os
import re

from sidecar import paths
from sidecar.errors import StateError

MARK = "[SECRET:"
PATTERN = re.compile(r"\[SECRET:[\w.-]{1,64}:([\w-]{1,64})\]")
_KEY_BYTES = 32
_DIGEST_DIGITS = 12
_CHECK_DIGITS = 4


class Tags:
    def __init__(self) -> None:
        self._key = _installation_key()

    def of(self, hidden: bytes) -> str:
        return self._checked(self._digest(hidden)[:_DIGEST_DIGITS])

    def is_ours(self, tag: str) -> bool:
        """Tells a placeholder that was made here from text that only looks like one."""
        return tag == self._checked(tag[:_DIGEST_DIGITS])

    def _checked(self, digest: str) -> str:
        return digest + self._digest(b"check " + digest.encode())[:_CHECK_DIGITS]

    def _digest(self, data: bytes) -> str:
        return hmac.digest(self._key, data, "sha256").hex()


def _installation_key() -> bytes:
    """Where no key can be kept, one for this process alone will do: hiding must go on."""
    fresh = os.urandom(_KEY_BYTES)
    try:
        path = paths.state_dir() / "secrets.key"
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if len(kept := file.read(_KEY_BYTES)) == _KEY_BYTES:
                return kept
            os.pwrite(file.fileno(), fresh, 0)
    except (OSError, StateError):
        pass
    return fresh
