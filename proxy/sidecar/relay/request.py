"""Reading a model request: decompressing it, decoding it, and telling who sent it and why."""

import contextlib
import io
import os
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h11
import msgspec

from sidecar import actions, jsonio, policy
from sidecar.agents.requests import folder_named, intent_of
from sidecar.connection import header
from sidecar.dialects.routes import Route
from sidecar.dialects.strings import strings_of
from sidecar.errors import Refused
from sidecar.jsonio import Json

LARGE_BODY_BYTES = 2 << 20
MAX_BODY_BYTES = 64 << 20  # also after decompression; no provider takes more than 50 MB
MAX_CHAINED_REPLIES = 32
_CHAIN_KEY = "previous_response_id"
WHOLE_BYTES = 32 << 10  # anything smaller is quicker to decode than to look up
MAX_REMEMBERED_BYTES = 12 << 20
MAX_REMEMBERED_LISTS = 16
_ENVELOPE_DEPTH = 2
_JSON_TYPES = r"$|text/plain|application/(x-www-form-urlencoded|([\w.-]+\+)?json\b)"
_LOGIN_PATH = r"(?i)[/_-](oauth2?|(device)?auth|authorize|log_?in|signin|token|credentials)(/|$)"

# msgspec will not even skip over a lone surrogate, so a request that has one is masked to be split.
_MASK = b"\\u0000" + os.urandom(8).hex().encode()
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _zlib(data: bytes, most: int) -> bytes:
    return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)  # with a gzip or a zlib header


def _brotli(data: bytes, most: int) -> bytes:
    import brotli

    plain: bytes = brotli.Decompressor().process(data, output_buffer_limit=most)
    return plain


def _zstd(data: bytes, most: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return zstd.ZstdFile(io.BytesIO(data)).read(most)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _zlib,
    "deflate": _zlib,
    "br": _brotli,
    "zstd": _zstd,
}


def decompress(data: bytes, encoding: str) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return data
    if encoding not in _DECODERS:
        raise Refused(f"a request in the encoding {encoding!r} cannot be read", status=415)
    try:
        plain = _DECODERS[encoding](data, MAX_BODY_BYTES + 1)
    except Exception as error:  # each library has errors of its own
        raise Refused(f"the request is not valid {encoding} data") from error
    if len(plain) > MAX_BODY_BYTES:
        raise Refused(f"the request is larger than {MAX_BODY_BYTES >> 20} MB", status=413)
    return plain


class Decoder:
    """Each request repeats nearly all of the one before, so only its new messages are decoded.

    Equal messages of successive requests become the same object, which nobody may change.
    """

    def __init__(self) -> None:
        self._lists: list[tuple[int, dict[int, Any]]] = []  # size, and items by their hash; newest last

    def decode(self, data: bytes) -> Any:
        """As `jsonio.loads`."""
        with contextlib.suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            try:
                return self._value(msgspec.Raw(data), _ENVELOPE_DEPTH)
            except msgspec.DecodeError:
                return self._value(msgspec.Raw(data.replace(b"\\ud", _MASK)), _ENVELOPE_DEPTH)
        return jsonio.loads(data)

    def _value(self, raw: msgspec.Raw, depth: int) -> Any:
        opening = bytes(memoryview(raw)[:1]) if len(raw) >= WHOLE_BYTES else None
        if opening == b"[":
            return self._list(raw)
        if opening == b"{" and depth:
            fields = _fields(raw)
            if not any("\0" in key for key in fields):  # which would be a mask
                return {key: self._value(value, depth - 1) for key, value in fields.items()}
        return _whole(raw)

    def _list(self, raw: msgspec.Raw) -> list[Any]:
        items = _items(raw)
        keys = [hash(bytes(item)) for item in items]  # 64 bits, under a key that differs in each process
        before: dict[int, Any] = {}
        for at, (_, remembered) in enumerate(self._lists):
            if keys and keys[len(keys) // 2] in remembered:
                before = self._lists.pop(at)[1]
                break
        values = [
            before[key] if key in before else _whole(item) for key, item in zip(keys, items, strict=True)
        ]
        self._lists.append((len(raw), dict(zip(keys, values, strict=True))))
        while self._lists[1:] and (
            len(self._lists) > MAX_REMEMBERED_LISTS
            or sum(size for size, _ in self._lists) > MAX_REMEMBERED_BYTES
        ):
            del self._lists[0]
        return values


def _whole(raw: msgspec.Raw) -> Any:
    return jsonio.loads(bytes(raw).replace(_MASK, b"\\ud"))


def parse(data: bytes, decoder: Decoder) -> Json:
    try:
        body = decoder.decode(data)
    except ValueError as error:
        raise Refused(f"the request cannot be read as JSON: {error}") from error
    if not isinstance(body, dict):
        raise Refused("the request is not a JSON object")
    return body


def may_be_json(head: h11.Request) -> bool:
    """Clients that are careless of the type send a text's, a form's or none."""
    is_sending = head.method in (b"POST", b"PUT", b"PATCH")
    return is_sending and re.match(_JSON_TYPES, header(head, "content-type").lower()) is not None


def is_login(url: str) -> bool:
    """The credentials in it are meant for this very host."""
    return re.search(_LOGIN_PATH, urlsplit(url).path) is not None


def asks_a_model(url: str, route: Route, envelope: Json) -> bool:
    """Other applications have routes such as /messages and /api/chat too."""
    is_plain_path = urlsplit(url).path.endswith("/chat/completions") and "messages" in envelope
    has_prompt = not envelope.keys().isdisjoint(("messages", "input", "prompt", "request"))
    return bool(route.model) or is_plain_path or ("model" in envelope and has_prompt)


class Incoming:
    """One model request as the agent sent it."""

    def __init__(self, head: h11.Request, url: str, route: Route, raw: bytes, envelope: Json) -> None:
        self.head, self.url, self.raw = head, url, raw
        self.dialect = dialect = route.dialect
        self.kind = route.kind
        self.host = urlsplit(url).hostname or ""
        self.envelope = envelope
        self.body = dialect.unwrap(envelope)
        self.model = str(envelope.get("model") or self.body.get("model") or route.model).removeprefix(
            "models/"
        )
        self.system = dialect.system_text(self.body)
        self.tools = tuple(dialect.tool_names(self.body))
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        messages = dialect.messages(self.body)
        holders = (self.body, *(item for item in messages if "tools" in item))
        self.roles = actions.roles_in([{"tools": holder.get("tools")} for holder in holders], self.tools)
        self.can_act = actions.can_act(self.tools, self.roles)
        prompts = dialect.content_of([item for item in messages[-2:] if not dialect.is_model(item)]).prose
        self.intent = intent_of(
            self.body, headers, self.system, self.tools, messages[-2:], prompts, can_act=self.can_act
        )
        self.is_steered = self.can_act and self.intent.purpose != "side"
        self.is_guarded = route.kind == "generate"  # any reply may hold a call, whatever tools we saw
        self.wants_stream = dialect.wants_stream(self.body, url)
        self.on_subscription = policy.load("subscriptions.toml", _Subscriptions).include(url, headers)
        server = urlsplit(url).netloc.rpartition("@")[2]
        self.provider = f"{self.model} at {server}" + " on a subscription" * self.on_subscription

    def check(self) -> None:
        """A request in a form that cannot be guarded is refused only if it is a coding agent's."""
        try:
            self.dialect.check(self.body, guarded=self.is_steered or self.is_guarded)
        except Refused:
            self.dialect.check(self.body, guarded=self.can_act)
            self.is_guarded = False

    def chained(self, body: Json) -> Json:
        """Undoes `Chains.expand`, for a body whose history begins with the agent's."""
        own, messages, key = self.envelope, self.dialect.messages, self.dialect.history_key
        if _CHAIN_KEY not in own or _CHAIN_KEY in body:
            return body
        new = messages(body)[len(messages(self.body)) - len(messages(own)) :]
        return body | {_CHAIN_KEY: own[_CHAIN_KEY], key: own[key] if new == messages(own) else new}

    def folder_named(self) -> Path | None:
        dialect, opening = self.dialect, self.dialect.messages(self.body)[:8]
        own_words = [m for m in opening if not dialect.is_model(m) and not dialect.content_of([m]).results]
        return folder_named([self.system, *strings_of(own_words)])


class _Subscriptions(msgspec.Struct):
    urls: list[str]
    headers: dict[str, str]

    def include(self, url: str, headers: dict[str, str]) -> bool:
        return any(re.match(start, url.partition("://")[2]) for start in self.urls) or any(
            re.search(pattern, headers.get(name, "")) for name, pattern in self.headers.items()
        )


class Chains:
    """Turns `previous_response_id` back into a whole history, for the replies that passed through here."""

    def __init__(self) -> None:
        self._histories: dict[str, list[Json]] = {}

    def remember(self, incoming: Incoming, reply: list[Json], reply_id: str | None) -> None:
        if reply_id and incoming.is_steered and incoming.body.get("store") is not False:
            history = incoming.dialect.messages(incoming.body) + incoming.dialect.replayable({}, reply)
            self._histories[reply_id] = history
            if len(self._histories) > MAX_CHAINED_REPLIES:
                del self._histories[next(iter(self._histories))]

    def expand(self, incoming: Incoming) -> None:
        request, dialect = incoming.body, incoming.dialect
        if known := self._histories.get(str(request.get(_CHAIN_KEY))):
            rest = {key: value for key, value in request.items() if key != _CHAIN_KEY}
            incoming.body = rest | {dialect.history_key: known + dialect.messages(request)}
