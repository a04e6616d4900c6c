"""Where Engram is. It is apart from the client, which is slow to import, so that `status` stays quick."""

import socket
from collections.abc import Mapping
from urllib.parse import urlsplit


def address(env: Mapping[str, str]) -> str | None:
    """None where the user has said that there is no server."""
    url = (env.get("ENGRAM_HTTP_URL") or env.get("ENGRAM_URL") or "").strip().rstrip("/")
    if url == "off":
        return None
    url = url or f"127.0.0.1:{env.get('ENGRAM_PORT') or 7437}"
    return url if "://" in url else f"http://{url}"


def unix_socket(env: Mapping[str, str]) -> str | None:
    return None if env.get("ENGRAM_HTTP_URL") or env.get("ENGRAM_URL") else env.get("ENGRAM_SOCKET")


def is_absent(env: Mapping[str, str], seconds: float) -> bool:
    """Whether nothing listens. A server on another machine cannot be asked in time, and counts as there."""
    if (url := address(env)) is None:
        return True
    try:
        if path := unix_socket(env):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(seconds)
                connection.connect(path)
        elif (parts := urlsplit(url)).hostname in ("127.0.0.1", "::1", "localhost"):
            socket.create_connection((parts.hostname, parts.port or 80), seconds).close()
    except (OSError, ValueError):
        return True
    return False
