"""How much shorter the provider's prompt is than the agent's, by feature. Each turn is read once."""

from collections import Counter

from sidecar import jsonio
from sidecar.conversation import CHARS_PER_TOKEN, Result, Turn
from sidecar.features.base import Request
from sidecar.features.receipts.gauge import guess

# The features behind hidden turns, by cause. Any other served tool does the agent's own work.
_OVERHEADS = {
    "sidecar_recall": "recall",
    "sidecar_skill": "skills",
    "jev_route": "routing",
    "jev_acceptance_gate": "gate",
    "objection": "gate",
    "stopped": "guard",
}


def feature_behind(cause: str, request: Request) -> str | None:
    """Which feature an exchange is charged to. None if the agent would have paid for it anyway."""
    if cause in _OVERHEADS:
        return _OVERHEADS[cause]
    return None if cause == "agent" or cause in request.conversation.offered else cause


class Differences:
    """In tokens, as guessed. What the sidecar adds is negative."""

    def __init__(self) -> None:
        self.total: Counter[str] = Counter()
        self._by_result: dict[Result, dict[str, int]] = {}
        self._added: dict[str, int] = {}
        self._turns: list[Turn] = []

    def fits(self, turns: list[Turn]) -> bool:
        return not self._turns or turns[len(self._turns) - 1 : len(self._turns)] == self._turns[-1:]

    def advance(self, request: Request, until: int) -> tuple[Counter[str], int]:
        """Take in the turns before `until`. Gives what is new in them, and what was cut from old results."""
        aged = sum(
            self._count(result).total() for result in request.changes.revised if result in self._by_result
        )
        fresh: Counter[str] = Counter()
        for turn in request.turns[len(self._turns) : until]:
            self._turns.append(turn)
            for result in turn.results:
                fresh.update(self._count(result))
            if turn.hidden:
                fresh.update(self._add(_hidden_sizes(turn, request)))
        added = {name: chars // CHARS_PER_TOKEN for name, chars in request.conversation.added_chars.items()}
        fresh.update(self._add({name: size - self._added.get(name, 0) for name, size in added.items()}))
        self._added = added
        return fresh, aged

    def _count(self, result: Result) -> Counter[str]:
        saved = _cut_from(result)
        change = Counter(saved)
        change.subtract(self._by_result.get(result, {}))
        self._by_result[result] = saved
        self.total.update(change)
        return change

    def _add(self, sizes: dict[str, int]) -> dict[str, int]:
        change = {name: -size for name, size in sizes.items()}
        self.total.update(change)
        return change


def _cut_from(result: Result) -> dict[str, int]:
    """Levers count in characters, so the tokens are shared out among them."""
    levers: dict[str, int] = result.facts.get("saved", {})
    if not (chars := sum(levers.values())):
        return {}
    tokens = guess(result.raw) - guess(result.text)
    return {f"shrink: {lever}": round(tokens * size / chars) for lever, size in levers.items()}


def _hidden_sizes(turn: Turn, request: Request) -> dict[str, int]:
    sizes = Counter({"gate": guess(turn.text)} if turn.role == "user" else {})
    for result in turn.results:
        cause = result.call.name if result.call.name in request.conversation.offered else "stopped"
        if feature := feature_behind(cause, request):
            sizes[feature] += guess(result.text + jsonio.dumps(result.call.args).decode())
    return sizes
