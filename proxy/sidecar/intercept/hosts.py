"""Which addresses are model hosts."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec

from sidecar import policy
from sidecar.errors import SettingsError

DEFAULT_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
type Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Host(msgspec.Struct, frozen=True):
    name: str  # a host name, `*.name` or an IP address
    port: int | None = None  # None is every port

    @classmethod
    def parse(cls, typed: str) -> "Host":
        """From a name, a name and a port, or a URL. Raises ValueError."""
        if ip_address(typed):
            return cls(canonical(typed))
        url = urlsplit(typed if "://" in typed else f"//{typed}")
        name = canonical(url.hostname or "")
        name = (f"*{name}" if name.startswith(".") else name).encode("idna").decode()
        if not (_NAME.fullmatch(name) or ip_address(name)):
            raise ValueError(typed)
        return cls(name, url.port or DEFAULT_PORTS.get(url.scheme))

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    def covers(self, name: str, port: int) -> bool:
        named = name.endswith(self.name[1:]) if self.name.startswith("*") else name == self.name
        return named and self.port in (None, port)


class _Policy(msgspec.Struct):
    variables: list[str]
    hosts: list[str]
    regions: dict[str, list[str]]


def in_network(address: Address, written: str) -> bool:
    """`written` is an address, with or without a port, or a network such as 10.0.0.0/8."""
    try:
        return address in ipaddress.ip_network(written if "/" in written else Host.parse(written).name, False)
    except ValueError:
        return False


def base_url_variables() -> list[str]:
    return policy.load("hosts.toml", _Policy).variables


def shipped() -> list[Host]:
    known = policy.load("hosts.toml", _Policy)
    names = known.hosts
    for cloud, regions in known.regions.items():
        spelt = (name.replace(f"{{{cloud}}}", region) for name in names for region in regions)
        names = list(dict.fromkeys(spelt))
    return [Host(name) for name in names]


def from_setting(entries: Iterable[str]) -> list[Host]:
    found = []
    for entry in entries:
        try:
            found.append(Host.parse(entry))
        except ValueError:
            raise SettingsError(
                f"hosts: {entry!r} is not a host; write llm.example.com, *.example.com or localhost:4000"
            ) from None
    return found


def ip_address(name: str) -> Address | None:
    try:
        return ipaddress.ip_address(name) if name[-1:].isdigit() or ":" in name else None
    except ValueError:
        return None


def canonical(name: str) -> str:
    return name.lower().strip("[]").removesuffix(".")
