"""The URLs by which an agent reaches the port. Each holds its run's token."""

import re
from urllib.parse import urlsplit

from sidecar.intercept import LOOPBACK
from sidecar.intercept.hosts import DEFAULT_PORTS


def proxy_url(port: int, token: str) -> str:
    return f"http://sidecar:{token}@{LOOPBACK}:{port}"


def read_proxy_url(url: str) -> tuple[int, str] | None:
    """The port and the token, if the URL is one of ours."""
    found = re.fullmatch(rf"http://sidecar:(\w+)@{LOOPBACK}:(\d{{1,5}})", url)
    return (int(found[2]), found[1]) if found else None


def repoint(base_url: str, port: int, token: str) -> str:
    """A base URL that leads to the port and names the real server. A login in it stays the client's."""
    url = urlsplit(base_url)
    login, at, server = url.netloc.rpartition("@")
    path = f"/{token}/{url.scheme}/{server.replace('[', '%5B').replace(']', '%5D')}{url.path}"
    return url._replace(scheme="http", netloc=f"{login}{at}{LOOPBACK}:{port}", path=path).geturl()


def read_repointed(target: str) -> tuple[str, str] | None:
    """The token and the real URL in the target of a request to a re-pointed base URL."""
    match target.split("/", 4):
        case ["", token, scheme, server, *path] if scheme in DEFAULT_PORTS:
            server = server.replace("%5B", "[").replace("%5D", "]")
            return token, "/".join([f"{scheme}://{server}", *path])
    return None
