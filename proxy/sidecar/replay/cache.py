"""A provider that bills our version of a logged conversation, as the logged usage shows it would have.

Whatever the log shows of the cache and no rule explains, such as an eviction, happens to our version too.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from sidecar import agents, jsonio, models
from sidecar.actions import bare_name
from sidecar.conversation import CHARS_PER_TOKEN, Tool, Turn, Usage
from sidecar.features.base import Request, Upstream
from sidecar.features.savings import cache, summary
from sidecar.replay.log import Step

_USUAL_HEAD = 16_000  # tokens of an agent's own prompt and tools, where the log does not show their size
_TELLING_CHARS = 2000  # a step that adds less says little about the model's tokens for each character
_KEPT_WARM = 0.9  # one pause in ten that the cache should outlast ends in a miss all the same
_ASKING_TOKENS = 80  # of a call for something that was left out
_TOOL_TOKENS = 250  # of a tool that the agent adds


def chars_of(turn: Turn) -> int:
    arguments = sum(len(jsonio.dumps(call.args)) for call in turn.calls)
    cut = sum(len(text) - len(stub) for text, stub in turn.shortened.items())
    return len(turn.text) + sum(len(result.text) for result in turn.results) + arguments - cut


def with_usage(steps: list[Step]) -> list[Step]:
    """Where a log has no counts, four characters a token and a cache that holds."""
    known, prompt, said = [], 0, 0
    for step in steps:
        new, output = chars_of(step.request) // CHARS_PER_TOKEN, chars_of(step.reply) // CHARS_PER_TOKEN
        usage = step.usage or Usage(new + (said if prompt else _USUAL_HEAD), prompt, output=output)
        known.append(replace(step, usage=usage))
        prompt, said = usage.prompt, output
    return known


def logged(step: Step) -> Usage:
    assert step.usage
    return step.usage


class Provider(Upstream):
    def __init__(self, agent: str, steps: list[Step], bill: Callable[[str, Usage], object]) -> None:
        """`bill` is given each request that the log does not have, with its cause."""
        self._bill = bill
        self._tools = agents.profile(agent).tools
        self.loads_tools = self.agent_loads_tools = models.family_of(steps[0].model).loads_tools
        self.per_char = _tokens_per_char(steps)
        self._head = max(logged(steps[0]).prompt - round(self.per_char * chars_of(steps[0].request)), 0)
        self._whole: list[float] = []  # the tokens of each turn in the agent's own history
        self._sent: list[float] = []
        self._removed = self._fetched = self._deferred = 0.0
        # For each turn, the tokens before it that were billed but not logged, such as the agent's reminders.
        self._unlogged: dict[int, float] = {}
        self._unlogged_gone = 0.0
        self._was_asked = False
        self._later_tools: list[Tool] = []
        self._last: Step | None = None
        self._prompt = 0.0
        self._read_at = 0.0
        self._for_an_hour = False
        self._like = Usage()  # the last request's, which shows how writes are billed

    def tools(self) -> list[Tool]:
        """Logs do not hold the tools, so one stands for all that are rare."""
        text = "." * CHARS_PER_TOKEN * self._tools.rare_tokens
        return [Tool(name, text, {}) for name in self._tools.rare[:1]] + self._later_tools

    def add_tool(self) -> None:
        self._later_tools.append(Tool(f"tool{len(self._later_tools)}", "", {}))

    def is_deferred(self, name: str) -> bool:
        return self._deferred > 0 and bare_name(name) in self._tools.rare

    def defer(self, chars: int) -> None:
        self._deferred = chars * self.per_char

    def reasoning_tokens(self, step: Step, following: Step | None) -> int:
        """What a reply's output held besides its text, if the next prompt grew by that too."""
        if following is None or not models.family_of(step.model).keeps_reasoning:
            return 0
        said, heard = (self.per_char * chars_of(turn) for turn in (step.reply, following.request))
        growth = logged(following).prompt - logged(step).prompt
        return max(round(min(logged(step).output - said, growth - said - heard)) - _ASKING_TOKENS // 2, 0)

    def append(self, whole: Turn, sent: Turn) -> None:
        self._whole.append(self._tokens(whole))
        self._sent.append(self._tokens(sent))
        self._removed += self._whole[-1] - self._sent[-1]

    def _tokens(self, turn: Turn) -> float:
        return 0 if turn.is_summarised else self.per_char * chars_of(turn) + turn.reasoning_tokens

    def send(self, request: Request, step: Step) -> Usage:
        intact = self._revise(request) if request.changes.rewrites else self._prompt or float("inf")
        direct, head = logged(step), self._head - self._deferred
        self._unlogged[len(self._whole)] = direct.prompt - self._head - sum(self._whole)
        prompt = max(direct.prompt - self._removed - self._deferred + self._fetched, 1)
        read = min(direct.cache_read, self._head) / max(self._head, 1) * head
        if self._last and step.model == self._last.model:
            share = max(direct.cache_read - self._head, 0) / max(logged(self._last).prompt - self._head, 1)
            if share < _KEPT_WARM and self._spares_miss(request, step):
                read, share = head, 1 if step.changed_tools else _KEPT_WARM
            read += share * max(self._prompt - head, 0)
        else:
            read = max(direct.cache_read - self._deferred, 0)
        read = min(read, intact if request.changes.rewrites else prompt, prompt)
        self._last, self._prompt, self._read_at = step, prompt, request.at
        self._for_an_hour = request.changes.cache_ttl == "1h" or (request.cache_seconds or 0) >= cache.HOUR
        self._like = direct if direct.cache_write or direct.cache_write_1h else self._like
        plain = min(direct.input, prompt - read) if self._like.prompt else 0
        usage = self._usage(read, prompt - read - plain, direct.output)
        counts = {name: getattr(usage, name) for name in ("cache_read", "cache_write", "cache_write_1h")}
        return replace(direct, input=usage.input + round(plain), usd=None, **counts)

    def _spares_miss(self, request: Request, step: Step) -> bool:
        assert self._last
        if cache.terms_of(request, for_an_hour=self._for_an_hour).has_lapsed(request.at - self._read_at):
            return False
        if step.changed_tools:
            return bool(request.conversation.later_tools)
        return cache.terms_of(request).has_lapsed(request.at - (self._last.at or request.at))

    def _revise(self, request: Request) -> float:
        """Returns the tokens that are still cached."""
        sent = [self._tokens(turn) for turn in request.turns]
        changed = next((at for at, size in enumerate(sent) if size != self._sent[at]), len(sent))
        if request.cache_seconds:  # an entry is found only at a mark
            marks = (request.turns.index(turn) + 1 for turn in request.changes.cache_marks)
            changed = max((at for at in marks if at <= changed), default=0)
        if request.changes.summary:
            self._fetched = 0
        if self._was_asked:  # a summary from the records keeps them
            first_kept = 1 + sum(turn.is_summarised for turn in request.turns)
            self._unlogged_gone, self._was_asked = self._unlogged.get(first_kept, self._unlogged_gone), False
        self._sent = sent
        self._removed = sum(self._whole) - sum(sent) - self.per_char * len(request.conversation.summary)
        self._removed += self._unlogged_gone
        return self._head - self._deferred + sum(sent[:changed]) if cache.terms_of(request).keeps_parts else 0

    def _usage(self, read: float, new: float, output: int) -> Usage:
        if not self._like.prompt:
            return Usage(round(new), round(read), output=output)
        return Usage(
            0, round(read), round(new) * (not self._for_an_hour), round(new) * self._for_an_hour, output
        )

    def fetch(self, cause: str, tokens: float = _TOOL_TOKENS) -> None:
        """One more request, for something that then stays in the prompt."""
        self._bill(cause, self._usage(self._prompt, tokens, _ASKING_TOKENS))
        self._fetched += tokens
        self._prompt += tokens

    def renew(self, at: float) -> None:
        self._bill("ping", self._usage(self._prompt, 0, 0))
        self._read_at = at

    async def ask(self, request: Request, text: str, cause: str) -> str:
        self._was_asked = True
        self._bill(cause, self._usage(self._prompt, sum(self._sent[-2:]), summary.USUAL_TOKENS))
        return "." * round(summary.USUAL_TOKENS / self.per_char)


def _tokens_per_char(steps: list[Step]) -> float:
    """The median, as images and the agent's reminders are billed but not logged."""
    ratios = sorted(
        (logged(after).prompt - logged(before).prompt - logged(before).output) / chars
        for before, after in itertools.pairwise(steps)
        if (chars := chars_of(after.request)) > _TELLING_CHARS
    )
    return min(max(ratios[len(ratios) // 2], 0.2), 0.6) if ratios else 1 / CHARS_PER_TOKEN
