"""The CA of one run. Its key is never written down."""

import os

from sidecar.errors import SidecarError
from sidecar.intercept.hosts import Host


def create(hosts: list[Host]) -> bytes:
    """Its key and certificate. A fork makes them, or the launcher would hold 20 MB of library for good."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            from sidecar.intercept.authority import Authority

            with os.fdopen(writing, "wb") as pipe:
                pipe.write(Authority.create(hosts).pem)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        pem = pipe.read()
    os.waitpid(child, 0)
    if not pem:
        raise SidecarError("cannot make a certificate authority: `sidecar doctor` shows why")
    return pem
