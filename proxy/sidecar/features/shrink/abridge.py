"""JSON on one line has no lines to choose from, so it is cut by its structure."""

from itertools import islice
from typing import Any

from sidecar import jsonio
from sidecar.features.shrink.excerpt import clip
from sidecar.features.shrink.lines import Line
from sidecar.features.shrink.rules import pattern, rules

# Ever tighter: the items of an array, the keys of an object, the characters of a string.
_STEPS = (
    (40, 200, 3000),
    (20, 100, 3000),
    (10, 100, 3000),
    (5, 60, 1000),
    (3, 40, 300),
    (1, 30, 100),
    (1, 10, 60),
)
_MAX_DEPTH = 12
_MAX_LINES = 20  # more are better cut as lines


def abridge(lines: list[Line], budget: int) -> list[Line]:
    if len(lines) > _MAX_LINES:
        return lines
    return [(row, _abridged_line(text, budget * 4 // 5)) for row, text in lines]


def _abridged_line(line: str, budget: int) -> str:
    """The line as it is, unless it is JSON that is over the budget and can be brought under it."""
    if len(line) <= budget or not line.startswith(("{", "[")):
        return line
    try:
        value = jsonio.loads(line)
    except ValueError:
        return line
    for limits in _STEPS:
        if len(short := jsonio.dumps(_abridged(value, limits, _MAX_DEPTH))) <= budget:
            return short.decode()
    return line


def _abridged(value: Any, limits: tuple[int, int, int], depth: int) -> Any:
    items, keys, chars = limits
    if isinstance(value, str):
        return clip(value, chars)
    if not isinstance(value, list | dict):
        return value
    if not depth:
        return f"[… {len(value)} items]"
    if isinstance(value, dict):
        kept = {key: _abridged(value[key], limits, depth - 1) for key in islice(value, keys)}
        return kept | ({"…": f"[… {len(value) - keys} keys]"} if len(value) > keys else {})
    shown: list[Any] = []
    start = 0
    for at in _chosen(value, items):
        shown += [f"[… {at - start} items]"] * (at > start) + [_abridged(value[at], limits, depth - 1)]
        start = at + 1
    return shown


def _chosen(array: list[Any], count: int) -> list[int]:
    """The first items, the first that report an error, and the last."""
    places = range(len(array))
    failed = islice((at for at in places if _reports_error(array[at])), count)
    return sorted({*places[:count], *failed, *places[-1:]})


def _reports_error(item: Any) -> bool:
    is_error = pattern(rules().error.pattern).search
    texts = [item]
    if isinstance(item, dict):
        texts = [*item.values(), *(key for key, value in item.items() if value)]
    return any(isinstance(text, str) and is_error(text) for text in texts)
