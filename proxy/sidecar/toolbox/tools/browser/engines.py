"""Starting Chromium or Obscura, with a profile that is thrown away."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
from playwright.async_api import Browser, Error, Playwright, ProxySettings

from sidecar import outbound
from sidecar.toolbox.base import ToolError

_START_TRIES = 100


@contextlib.asynccontextmanager
async def launch(playwright: Playwright, program: str) -> AsyncIterator[Browser]:
    if "obscura" in Path(program).name.lower():
        async with _obscura(playwright, program) as browser:
            yield browser
        return
    # Chromium's sandbox will not start as root.
    sandbox = os.geteuid() != 0
    async with await playwright.chromium.launch(
        executable_path=program, chromium_sandbox=sandbox, args=["--disable-quic"], proxy=_proxy()
    ) as browser:
        yield browser


def _proxy() -> ProxySettings | None:
    """Chromium reads the proxy variables by itself, but not the login in them."""
    address = outbound.proxy_for(os.environ, "https", "any.invalid", None)
    if address is None or not (url := httpx.URL(address)).username:
        return None
    exempt = f"localhost,127.0.0.1,[::1],{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
    server = f"{url.scheme}://{url.netloc.decode()}"
    return {"server": server, "username": url.username, "password": url.password, "bypass": exempt.strip(",")}


@contextlib.asynccontextmanager
async def _obscura(playwright: Playwright, program: str) -> AsyncIterator[Browser]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = await asyncio.create_subprocess_exec(program, "serve", "--port", str(port))
    try:
        for _ in range(_START_TRIES):
            with contextlib.suppress(Error):
                browser = await playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}")
                break
            if server.returncode is not None:
                raise ToolError(f"{program} ended with status {server.returncode}")
            await asyncio.sleep(0.2)
        else:
            raise ToolError(f"{program} did not start to serve")
        yield browser
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.terminate()
        await server.wait()
