"""What a request says about who sent it, and why."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from sidecar import agents
from sidecar.agents import Marks
from sidecar.jsonio import Json

_SEARCHED_CHARS = 400  # of a prompt's start, for the words that open a summary request


class Intent(NamedTuple):
    agent: str
    session: str | None
    purpose: Literal["loop", "compaction", "side"]
    is_subagent: bool


def _known() -> list[agents.Requests]:
    return [each.requests for each in agents.profiles().values()]


def intent_of(
    body: Json,
    headers: Mapping[str, str],
    system: str,
    tools: Sequence[str],
    last_items: Sequence[Json],
    last_prompts: Sequence[str],
    *,
    can_act: bool,
) -> Intent:
    """`can_act` is for a request that offers shell or file tools."""
    known = _known()
    prompts = [text[:_SEARCHED_CHARS].lstrip() for text in last_prompts]

    def shows(marks: Marks) -> bool:
        return (
            any(name in headers and re.search(sign, headers[name]) for name, sign in marks.headers.items())
            or any(name.lstrip("_") in marks.tools for name in tools)
            or any(words in system[:_SEARCHED_CHARS] for words in marks.system)
            or any(prompt.startswith(marks.prompt) for prompt in prompts)
            or any(item.get("type") in marks.last_item for item in last_items)
        )

    is_loop = can_act and not any(shows(each.side) for each in known)
    is_compaction = any(shows(each.compaction) for each in known) or _asks_to_compact(body)
    sessions = [headers.get(name) for each in known for name in each.session_headers]
    sessions += [str(body.get(key) or "") for key in ("prompt_cache_key", "session_id")]
    return Intent(
        agents.sender(headers.get("user-agent", ""), system).name,
        next(filter(None, sessions), None),
        "compaction" if is_compaction else "loop" if is_loop else "side",
        any(shows(each.subagent) for each in known),
    )


def _asks_to_compact(body: Json) -> bool:
    management = body.get("context_management")
    edits = management.get("edits") or [] if isinstance(management, dict) else []
    return "compaction" in body or any(edit.get("pause_after_compaction") for edit in edits)


def folder_named(opening: Iterable[str]) -> Path | None:
    """Where the agent says that it runs. Pass its own opening words only, never a tool's result."""
    for text in opening:
        for pattern in (pattern for each in _known() for pattern in each.folder):
            if found := re.search(pattern, text, re.MULTILINE):
                return Path(found[1].strip())
    return None
