"""Kingfisher's rules for several hundred services. Its validators call those services, and are never used."""

import functools
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sidecar import paths
from sidecar.features.secrets import values
from sidecar.features.secrets.rules import GENERIC, Found, any_of, compiled, rules, value_span

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# These take a whole key or document as the secret, or fire on dummies. Our own rules do their job.
_REPLACED = frozenset(
    ["private-key", "gcp-service-account", "gcp-application-default-credentials", "generic-credential-uri",
     "mongodb-connection-string", "curl-auth-header", "curl-auth-user"]
)  # fmt: skip
_PUBLIC = re.compile(r"-(?:id|url|host|domain|name|username|address|repository|public-key|pub-key)$")
_GENERATED = r"[\w+/=.:~-]{14,}"
_BLOCK_BYTES = 8 << 10
_NEWEST_BLOCKS = 32
_lock = threading.Lock()
_scanner: "Scanner | None" = None


def is_loaded() -> bool:
    return _scanner is not None


def must_load_for(body: bytes) -> bool:
    """A look ahead at the end of a request, where its new text is. Blocks seen before cost only a hash."""
    starts = range(0, len(body), _BLOCK_BYTES)[-_NEWEST_BLOCKS:]
    return not is_loaded() and any(_has_suspect(body[at : at + _BLOCK_BYTES]) for at in starts)


@functools.lru_cache(maxsize=4 * _NEWEST_BLOCKS)
def _has_suspect(block: bytes) -> bool:
    return any(suspects(block))


def load() -> "Scanner":
    """Takes 0.2 s, and 3 s the first time on a machine."""
    global _scanner
    with _lock:
        if _scanner is None:
            from kingfisher_sdk import Rules, Scanner

            _scanner = Scanner(Rules(cache_dir=paths.state_path() / "rules"), base64=False)
    return _scanner


def suspects(text: bytes) -> Iterator[Found]:
    """The generated words that a rule might match. It needs no rules loaded, and the text may be JSON."""
    for lead in _leads():
        for match in compiled(lead).finditer(text):
            start, end = value_span(match)
            value = text[start:end]
            if values.is_random(value) and not values.is_example(value) and not values.is_public(value):
                yield Found(start, end, GENERIC, value)


@functools.cache
def _leads() -> list[str]:
    """As one pattern, they would be four times slower."""
    leads = rules().leads
    prefixes, services, marks = (
        any_of(each.split()) for each in (leads.prefixes, leads.services, leads.marks)
    )
    sign = r"""[\w.-]*(?: [\w.-]+){0,2}[\s"'\\]*(?:[=:,>|?]|(?i:secret|key|token))[=>|\s"'`\\]*"""
    return [rf"(?:\b|\\[nt])(?:{prefixes})({_GENERATED})", rf"(?i:{services}){sign}({_GENERATED})|{marks}"]


def findings(text: bytes) -> Iterator[Found]:
    return scanned(text) if any(suspects(text)) else iter(())


def scanned(text: bytes) -> Iterator[Found]:
    # With a NUL or a byte order mark, it would guess at UTF-16 and report offsets into another text.
    found = load().scan(text.replace(b"\0", b" "))
    # An invisible finding is half of a pair, such as AWS's secret key: alone, it may be any hash.
    for finding in found if any(each.visible for each in found) else ():
        kind = re.split(r"[./]", re.sub(r"\.\d+$", "", finding.rule_id))[-1]
        if kind in _REPLACED or _PUBLIC.search(kind):
            continue
        value = finding.secret.encode()
        start = text.find(value, finding.location["start_offset"], finding.location["end_offset"] + 8)
        if start >= 0 and values.is_random(value) and not values.is_example(value):
            yield Found(start, start + len(value), kind, value)
