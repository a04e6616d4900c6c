"""What a reference can point at, and what it calls that."""

from collections.abc import Iterator
from typing import Any

from sidecar.actions import kind_of
from sidecar.conversation import Call, Result
from sidecar.features.shrink.references import Source, new_side
from sidecar.features.shrink.rules import FOUND, rules

_PATCH_MARKS = ("*** Begin Patch", "\nPUT ")


def strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a call's arguments, with the name that it is under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, key)
    elif isinstance(value, str):
        yield key, value


def written(call: Call) -> Iterator[tuple[Source, list[str]]]:
    """The lines that the model wrote in a call. What an edit replaced is left out: it is out of date."""
    for key, text in strings(call.args):
        if key.lower().startswith("old") or text.count("\n") < rules().references.min_lines - 1:
            continue
        lines = text.split("\n")
        if any(mark in text for mark in _PATCH_MARKS):
            lines = new_side(lines)
        kind = kind_of(call.name)
        yield Source(call.id, f"your {kind if kind in ('write', 'edit') else 'call'}"), lines


def of_result(result: Result) -> Source:
    facts = result.facts
    if facts["kind"] == "read" and len(facts.get("files", ())) == 1:
        return Source(result.key, facts["files"][0], is_file=True)
    if facts["kind"] in FOUND:
        return Source(result.key, "the search")
    if facts["kind"] in ("read", "diff", "report"):
        return Source(result.key, f"the {facts['kind']}")
    return Source(result.key, f"`{facts['program']}`" if "program" in facts else "the output")
