"""What a request says about who sent it, and why. The signs are in policies/agents/."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from sidecar import agents, jsonio
from sidecar.actions import kind_of
from sidecar.dialects.base import Dialect
from sidecar.dialects.strings import strings_of
from sidecar.jsonio import Json

_LOOP_KINDS = ("shell", "stdin", "script", "read", "write", "edit")
_SEARCHED_CHARS = 400  # of a prompt's start, for the words that open a summary request


class Signs(NamedTuple):
    has_tools: bool  # shell or file tools
    purpose: Literal["loop", "compaction", "side"]
    is_subagent: bool
    session: str | None
    agent: str


def _known() -> list[agents.Requests]:
    return [each.requests for each in agents.profiles().values()]


def read(
    dialect: Dialect, request: Json, headers: dict[str, str], system: str, tools: tuple[str, ...]
) -> Signs:
    known = _known()
    last = dialect.messages(request)[-2:]
    prompts = [
        text[:_SEARCHED_CHARS]
        for m in last
        if not dialect.is_model(m)
        for text in dialect.content_of([m]).prose
    ]

    def shows(signs: agents.Marks) -> bool:
        return (
            any(
                re.search(pattern, headers[name])
                for name, pattern in signs.headers.items()
                if name in headers
            )
            or any(name.lstrip("_") in signs.tools for name in tools)
            or any(words in system[:_SEARCHED_CHARS] for words in signs.system)
            or any(prompt.lstrip().startswith(tuple(signs.prompt)) for prompt in prompts)
            or any(item.get("type") in signs.last_item for item in last)
        )

    has_tools = any(kind_of(name) in _LOOP_KINDS for name in tools) or _takes_a_command(request)
    is_loop = has_tools and not any(shows(each.side) for each in known)
    is_compaction = any(shows(each.compaction) for each in known) or _asks_to_compact(request)
    session = next(
        (headers[name] for each in known for name in each.session_headers if name in headers), None
    )
    return Signs(
        has_tools,
        "compaction" if is_compaction else "loop" if is_loop else "side",
        any(shows(each.subagent) for each in known),
        session or str(request.get("prompt_cache_key") or request.get("session_id") or "") or None,
        agents.sender(headers.get("user-agent", "")).name,
    )


def _takes_a_command(request: Json) -> bool:
    """A shell under a name that we do not know."""
    return re.search(rb'"(?:command|cmd)":\{', jsonio.dumps(request.get("tools"))) is not None


def _asks_to_compact(request: Json) -> bool:
    management = request.get("context_management")
    edits = management.get("edits") or [] if isinstance(management, dict) else []
    return "compaction" in request or any(edit.get("pause_after_compaction") for edit in edits)


def folder_named(dialect: Dialect, request: Json, system: str) -> Path | None:
    """Where the agent says that it runs. Only its own opening words count, never a tool's result."""
    opening = [
        m
        for m in dialect.messages(request)[:8]
        if not dialect.is_model(m) and not dialect.content_of([m]).results
    ]
    for text in (system, *strings_of(opening)):
        for pattern in (pattern for each in _known() for pattern in each.folder):
            if found := re.search(pattern, text, re.MULTILINE):
                return Path(found[1].strip())
    return None
