"""Host names, some of which are IP addresses."""

import ipaddress

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def ip_address(name: str) -> Address | None:
    try:
        return ipaddress.ip_address(name) if name[-1:].isdigit() or ":" in name else None
    except ValueError:
        return None


def canonical(name: str) -> str:
    return name.lower().strip("[]").removesuffix(".")
