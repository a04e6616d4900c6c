"""HTTP for tools: bounded in time and size, with errors that a model can act on.

Tools run on worker threads, and the client belongs to the trio loop, so each request is handed over to it.
"""

import contextlib
import ipaddress
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec
import trio

from sidecar.toolbox.base import ToolError, size_of
from sidecar.toolbox.workspace import Workspace

DOWNLOAD_SECONDS = 30
MAX_DOWNLOAD_BYTES = 16 << 20
MAX_REDIRECTS = 10
_METADATA_NAMES = ("metadata.google.internal", "metadata")
_METADATA_ADDRESSES = ("fd00:ec2::254", "100.100.100.200")


def is_metadata_host(host: str) -> bool:
    """Where a cloud machine is handed its credentials."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower().rstrip(".") in _METADATA_NAMES
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_link_local or str(address) in _METADATA_ADDRESSES


def download(workspace: Workspace, url: str) -> httpx.Response:
    if not workspace.may_go_online:
        raise ToolError("this agent asks before it goes online, so fetch URLs with its own tools")
    return trio.from_thread.run(_download, workspace, url)


async def _download(workspace: Workspace, url: str) -> httpx.Response:
    with _reaching(url, DOWNLOAD_SECONDS):
        request = workspace.http().build_request("GET", url)
        for _ in range(MAX_REDIRECTS + 1):
            await _refuse_metadata(request.url.host)
            async with contextlib.aclosing(await workspace.http().send(request, stream=True)) as response:
                if response.next_request is None:
                    return await _whole(response)
                request = response.next_request
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times")


def post[T](workspace: Workspace, url: str, shape: type[T], *, seconds: float, **request: Any) -> T:
    """Call a JSON API. `request` is what httpx takes."""
    host = urlsplit(url).hostname or url

    async def send() -> httpx.Response:
        with _reaching(host, seconds):
            return await workspace.http().post(url, **request)

    response = trio.from_thread.run(send)
    if not response.is_success:
        raise ToolError(f"{host} answered {response.status_code}: {workspace.redact(response.text)[:500]}")
    try:
        return msgspec.json.decode(response.content, type=shape)
    except msgspec.MsgspecError as error:
        raise ToolError(f"{host} gave an answer that cannot be read: {error}") from error


async def _refuse_metadata(host: str) -> None:
    names = [host]
    with contextlib.suppress(OSError):  # the user's proxy may know a name that this machine does not
        names += [str(found[4][0]) for found in await trio.socket.getaddrinfo(host, None)]
    if any(map(is_metadata_host, names)):
        raise ToolError(f"{host} is a link-local or cloud metadata address, which is never read")


async def _whole(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        raise ToolError(f"{response.url} answered {response.status_code} {response.reason_phrase}")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_DOWNLOAD_BYTES:
            raise ToolError(f"{response.url} is larger than {size_of(MAX_DOWNLOAD_BYTES)}")
    kind = {"content-type": response.headers.get("content-type", "")}
    return httpx.Response(response.status_code, headers=kind, content=bytes(body))


@contextlib.contextmanager
def _reaching(name: str, seconds: float) -> Iterator[None]:
    try:
        with trio.fail_after(seconds):
            yield
    except trio.TooSlowError:
        raise ToolError(f"{name} did not answer within {seconds:.0f} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ToolError(f"cannot reach {name}: {error or type(error).__name__}") from error
