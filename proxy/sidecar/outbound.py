"""Connections to the outside, as the user's own environment would have made them."""

import contextlib
import ipaddress
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import httpx

from sidecar.errors import Refused

PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
TIMEOUT = httpx.Timeout(900, connect=30)  # a model can think for minutes
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=120)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def proxy_for(env: Mapping[str, str], scheme: str, host: str, port: int | None) -> str | None:
    """The user's own proxy for an address, if there is one."""

    def variable(name: str) -> str:
        return env.get(name) or env.get(name.upper(), "")

    proxy = variable(f"{scheme}_proxy") or variable("all_proxy")
    if not proxy or is_loopback(host) or _is_exempt(variable("no_proxy"), host, port):
        return None
    proxy = proxy.replace("socks://", "socks5://", 1) if "://" in proxy else f"http://{proxy}"
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(proxy)).scheme in PROXY_PORTS and parts.hostname and parts.port != 0:
            return proxy
    raise Refused(f"your own {scheme.upper()}_PROXY or ALL_PROXY is not an http, https or socks5 URL", 502)


def _is_exempt(no_proxy: str, host: str, port: int | None) -> bool:
    """As curl reads NO_PROXY: a name covers what is under it, and a network its addresses."""
    for entry in no_proxy.lower().replace(",", " ").split():
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        name = entry.removesuffix(f":{port}").lstrip("*.")
        if entry == "*" or f".{host.lower()}".endswith(f".{name}"):
            return True
    return False


def trust(env: Mapping[str, str]) -> ssl.SSLContext:
    """As in OpenSSL, a file of roots does not replace the folder of roots."""
    usual, own = ssl.get_default_verify_paths(), env.get("SSL_CERT_FILE", "")
    roots = own if Path(own).is_file() else usual.cafile or certifi.where()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    extras = (env.get(name) for name in ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE"))
    for file in filter(None, {roots, *extras}):
        with contextlib.suppress(OSError):  # as in Node, a file that cannot be read only adds nothing
            context.load_verify_locations(file)
    if folder := env.get("SSL_CERT_DIR") or usual.capath:
        context.load_verify_locations(capath=folder)
    return context


class _Router(httpx.AsyncBaseTransport):
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._transports: dict[tuple[str, str, int | None], httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.scheme, request.url.host, request.url.port
        if origin not in self._transports:
            # Loading the roots takes 20 ms, which plain HTTP need not pay.
            verify = trust(self._env) if origin[0] == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            try:
                proxy = proxy_for(self._env, *origin)
            except Refused as error:
                raise httpx.ProxyError(str(error)) from error
            self._transports[origin] = httpx.AsyncHTTPTransport(verify=verify, proxy=proxy, limits=LIMITS)
        return await self._transports[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def client(env: Mapping[str, str]) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_Router(env), timeout=TIMEOUT, trust_env=False)
