"""A request's size in tokens, with no tokenizer. A guess, which the provider's own count then scales."""

import operator
import re
import string
from collections.abc import Iterator
from itertools import accumulate, compress, count, groupby
from typing import Any, NamedTuple

from sidecar import jsonio
from sidecar.conversation import View, reasoning_tokens
from sidecar.dialects.base import Dialect
from sidecar.jsonio import Json

# Digits and line ends weigh most, and logs and numbered lines, which are what gets cut, are full of them.
_HEAVY, _PUNCTUATION = b"0123456789\n", string.punctuation.encode()
_PLAIN, _MORE_IF_HEAVY, _MORE_IF_PUNCTUATION = 0.195, 0.85, 0.21  # tokens a byte
TOKENS_A_BYTE = 0.22  # where only the length is known
_FRAME_TOKENS = 8  # around each part of a message
_MEDIA_TOKENS = 1500
_SEALED = ("signature", "encrypted_content", "thoughtSignature")
_UNREAD = frozenset(
    {"type", "role", "id", "call_id", "tool_use_id", "tool_call_id", "cache_control", "status"}
)
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*")  # it changes, but is no part of the prompt
_SCALES = 0.5, 3.0  # beyond these, the provider counts something that we do not see


def guess(text: str) -> int:
    data = jsonio.utf8(text)
    heavy, marks = (len(data) - len(data.translate(None, each)) for each in (_HEAVY, _PUNCTUATION))
    return round(_PLAIN * len(data) + _MORE_IF_HEAVY * heavy + _MORE_IF_PUNCTUATION * marks)


class Size(NamedTuple):
    """Of one part of a prompt: its tools, its system text, or a message."""

    digest: int
    text: int
    reasoning: int = 0
    media: int = 0
    is_model: bool = False
    is_spoken: bool = False  # by the user
    loads: tuple[str, ...] = ()  # the deferred tools that it brings into the prompt


class Prompt:
    def __init__(self, parts: list[Size], tools: dict[str, int]) -> None:
        self.parts = parts  # tools, system text, and then the messages
        self.tools = tools  # those that the model is shown
        self.scale = 1.0
        self._digests, text, reasoning, media, *_ = zip(*parts, strict=True)
        self._text = [0, *accumulate(text)]
        self._fixed = [0, *accumulate(map(operator.add, reasoning, media))]  # which no tokenizer scales
        self.reasoning: int = sum(reasoning)

    def tokens(self, start: int = 0, end: int = -1) -> int:
        text, fixed = (sums[end] - sums[start] for sums in (self._text, self._fixed))
        return int(round(text * self.scale) + fixed)

    @property
    def replies(self) -> int:
        return sum(is_model for is_model, _ in groupby(self.parts, operator.attrgetter("is_model")))

    @property
    def news(self) -> int:
        """Where that begins which the request before did not have."""
        at = len(self.parts) - 1
        while at and not (self.parts[at].is_model and not self.parts[at - 1].is_model):
            at -= 1
        return at

    def shared_with(self, earlier: "Prompt") -> int:
        """How many parts both begin with."""
        differing = compress(count(), map(operator.ne, self._digests, earlier._digests))
        return next(differing, min(len(self.parts), len(earlier.parts)))

    def scale_to(self, counted: int) -> float:
        scale: float = (counted - self._fixed[-1]) / max(self._text[-1], 1)
        return min(max(scale, _SCALES[0]), _SCALES[1])


class Sizes(View):
    """A message is the same object from one request to the next, so each is measured once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Json, Size]] = {}

    def measure(self, dialect: Dialect, bodies: tuple[Json, ...], keeps_reasoning: bool) -> list[Prompt]:
        known, self._known = self._known, {}
        prompts = []
        for body in bodies:
            messages = []
            for message in dialect.messages(body):
                found = known.get(id(message)) or (message, _size(dialect, message))
                known[id(message)] = self._known[id(message)] = found
                messages.append(found[1])
            if not keeps_reasoning:
                spoke = max((at for at, each in enumerate(messages) if each.is_spoken), default=0)
                messages[:spoke] = (m._replace(reasoning=0) if m.reasoning else m for m in messages[:spoke])
            prompts.append(_prompt(dialect, body, messages))
        return prompts


def _prompt(dialect: Dialect, body: Json, messages: list[Size]) -> Prompt:
    loaded = {name for message in messages for name in message.loads}
    tools, digests = {}, []
    for tool in _tools_in(body.get("tools")):
        name = str(tool.get("name") or (tool.get("function") or {}).get("name") or tool.get("type"))
        if not tool.get("defer_loading") or name in loaded:
            written = jsonio.dumps(tool | {"cache_control": None})
            tools[name] = guess(written.decode())
            digests += [] if tool.get("defer_loading") else [hash(written)]
    system = dialect.system_text(body | {dialect.history_key: []})  # what is among the messages counts there
    system = _BILLING_LINE.sub("", system)
    head = [Size(hash(tuple(digests)), sum(tools.values())), Size(hash(system), guess(system))]
    return Prompt(head + messages, tools)


def _tools_in(listed: Any) -> Iterator[Json]:
    for tool in listed if isinstance(listed, list) else ():
        if isinstance(tool, dict):
            inner = tool.get("functionDeclarations") or tool.get("tools")
            yield from _tools_in(inner) if inner else [tool]


def _size(dialect: Dialect, message: Json) -> Size:
    texts: list[str] = []
    sealed: list[str] = []
    loads: list[str] = []
    media = frames = 0
    waiting: list[Any] = [message]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            is_media = value.startswith("data:") and ";base64," in value[:100]
            media += is_media
            texts += [] if is_media else [value]
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            kind = value.get("type")
            seals = [value[key] for key in _SEALED if isinstance(value.get(key), str)]
            sealed += [str(value.get("data"))] if kind == "redacted_thinking" else seals
            if kind == "base64" or "inlineData" in value:
                media += 1
            elif kind == "tool_reference":
                loads.append(str(value.get("tool_name")))
            elif not (kind == "redacted_thinking" or (seals and kind in ("thinking", "reasoning"))):
                frames += 1
                waiting += (item for key, item in value.items() if key not in _UNREAD and key not in _SEALED)
    is_model = dialect.is_model(message)
    return Size(
        hash((*texts, *sealed)),
        sum(map(guess, texts)) + _FRAME_TOKENS * frames,
        reasoning_tokens(sealed),
        media * _MEDIA_TOKENS,
        is_model,
        not is_model and bool(dialect.content_of([message]).prose),
        tuple(loads),
    )
