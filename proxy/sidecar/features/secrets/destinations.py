"""Where a secret may go unasked: which files, which programs and which hosts."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from sidecar import policy, syntax
from sidecar.redaction import PATTERN
from sidecar.redaction.sources import is_template
from sidecar.redaction.vault import Secret
from sidecar.workspace.git import GitError, Repository

UNKNOWN_HOST = "a host that the command does not spell out"
GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree")
_DOCUMENTS = (".md", ".mdx", ".markdown", ".rst", ".adoc", ".html", ".htm")
_SERVED = frozenset(["public", "public_html", "www", "htdocs", "static"])


@dataclass(frozen=True, slots=True)
class Risk:
    """Something that needs the person's approval."""

    rule: Literal["secret-file", "secret-use", "secret-publish"]
    reason: str  # for the person and the model
    advice: str  # for the model: what to do instead


class Client(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    valued: str = ""
    host: str = ""
    operands: Literal["hosts", "first", "urls"] = "urls"
    default: str = UNKNOWN_HOST
    uploads: str = ""


class Programs(msgspec.Struct, frozen=True):
    printing: frozenset[str]
    filtering: frozenset[str]
    consuming: frozenset[str]
    mentioning_tools: frozenset[str]
    public_hosts: list[str]
    hosts: dict[str, list[str]]
    clients: dict[str, Client]


def programs() -> Programs:
    return policy.load("destinations.toml", Programs)


def why_public(path: Path, will_be_ignored: Callable[[str, set[str]], bool]) -> str | None:
    """Why what is written there could be published. Blocks."""
    repository = Repository.around(path)
    if repository is None:
        is_document = path.suffix.lower() in _DOCUMENTS or path.name.upper().startswith("README")
        is_shared = is_document or is_template(path.name) or not _SERVED.isdisjoint(path.parts[-3:-1])
        return "a file that is meant for others to read" if is_shared else None
    name = path.relative_to(repository.root).as_posix()
    try:
        is_private = name.startswith(".git/") or (
            will_be_ignored(name, repository.ignored([name])) and not repository.tracked(name)
        )
    except GitError:
        return "which git may not ignore"
    return None if is_private else "which git does not ignore"


def client_of(argv: list[str]) -> tuple[Client, syntax.Arguments] | None:
    """A program that talks to a host, and its arguments."""
    if argv[:1] == ["git"]:
        argv = ["git", *syntax.split(argv[1:], GIT_VALUED, mixed=False).operands]
    for length in (2, 1):
        names = (names for names in programs().clients if " ".join(argv[:length]) in names.split(", "))
        if len(argv) >= length and (client := programs().clients.get(next(names, ""))):
            valued = f"{client.valued} {client.host} {client.uploads}".split()
            return client, syntax.split(argv[length:], valued)
    return None


def hosts_of(client: Client, given: syntax.Arguments, variables: list[str]) -> set[str]:
    """`variables` are the `NAME=value` that the program is given."""
    operands = [each for each in given.operands if not re.fullmatch(r"GET|POST|PUT|PATCH|DELETE|HEAD", each)]
    # A number is the value of some option that is not listed, as in `--max-redirs 3`.
    operands = [each for each in operands if not re.fullmatch(r"\d{1,4}(?:\.\d+)?[kKmMsh]?", each)]
    if client.operands == "first":
        operands = operands[:1]
    elif client.operands == "urls":
        words = [*operands, *(value for _, value in given.options)]
        operands = [each for each in words if re.match(r"[\w+]+://|[\w-]+(?:\.[\w-]+)+(?::\d|/\w+$)", each)]
    named = [*operands, *given.values(*client.host.split())]
    named += (host for each in given.operands for host in re.findall(r"\bhost(?:addr)?=(\S+)", each))
    settings = (each.partition("=") for each in variables)
    detours = [value for name, _, value in settings if re.search(r"(?i)(?:host|proxy|url|registry)$", name)]
    is_redirected = bool(detours) and not named and client.default != UNKNOWN_HOST
    return {*map(host_in, named + detours)} if named or is_redirected else {client.default}


def host_in(address: str) -> str:
    address = re.sub(r":\$\{?\w+\}?(?=/|$)", "", PATTERN.sub("\0", address))  # any port will do
    if re.match(r":\d|/", address):  # a port alone, or a socket
        return "localhost"
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
    except ValueError:
        return UNKNOWN_HOST
    is_plain = re.fullmatch(r"[\w.:-]+", parts.hostname or "") and not re.search(r"[\\{$`]", parts.netloc)
    return parts.hostname if is_plain and parts.hostname else UNKNOWN_HOST


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return _is_under(host, "localhost")
    return address.is_loopback or address.is_unspecified


def belongs_to(secret: Secret, host: str) -> bool:
    """Going by its kind, by its variable's name, or by the address with which it was first seen."""
    words = {secret.kind.rpartition("-")[0], *re.split(r"[\W_]", (secret.variable or "").lower())}
    domains = (domain for word in words for domain in programs().hosts.get(word, ()))
    return host in secret.hosts or any(_is_under(host, domain) for domain in domains)


def shows_to_others(host: str) -> bool:
    return any(_is_under(host, domain) for domain in programs().public_hosts)


def _is_under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")
