"""What OpenAI's two dialects have in common."""

from sidecar.conversation import Tool, Usage
from sidecar.dialects.splicer import count
from sidecar.jsonio import Json

SYSTEM_ROLES = ("system", "developer")


def function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def can_reason(request: Json, current_effort: object) -> bool:
    """Turning reasoning on makes the sampling parameters an error."""
    return current_effort not in (None, "none") or all(
        request.get(key) is None for key in ("temperature", "top_p")
    )


def error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def usage(figures: Json, prompt: str, completion: str) -> Usage:
    read = count(figures, f"{prompt}_details", "cached_tokens") or count(figures, "prompt_cache_hit_tokens")
    written = count(figures, f"{prompt}_details", "cache_write_tokens")
    return Usage(
        input=max(count(figures, prompt) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=count(figures, completion),
        reasoning=count(figures, f"{completion}_details", "reasoning_tokens"),
    )
