"""The kinds of call that Responses has, each with its own arguments and its own kind of result."""

from sidecar import jsonio
from sidecar.conversation import Answer, Call
from sidecar.dialects.base import ResultText, parse_call, results_in
from sidecar.jsonio import Json

# Built-in tools: the name that we know each by, and the field that holds its arguments.
_BUILT_IN = {
    "shell_call": ("shell", "action"),
    "local_shell_call": ("local_shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
}
CALL_TYPES = ("function_call", "custom_tool_call", *_BUILT_IN)
_MADE_BY_PROVIDER = frozenset(
    {"reasoning", "item_reference", "program", "program_output", "clock_call_output"}
    | {"mcp_list_tools", "mcp_approval_request", "reasoning_deadline", "current_time_reminder"}
)


def is_from_model(item: Json) -> bool:
    """A reply also holds the results of the tools that the provider runs itself."""
    kind = item.get("type") or ""
    return (
        item.get("role") == "assistant"
        or kind in _MADE_BY_PROVIDER
        or kind.endswith("_call")
        or item.get("execution") == "server"
    )


def awaits_agent(item: Json) -> bool:
    """A request to the agent that is no command or edit, and for which we could make up no result."""
    return item.get("type") in ("computer_call", "mcp_approval_request") or item.get("execution") == "client"


def call_of(item: Json) -> Call:
    call_id = item.get("call_id") or item.get("id", "")
    if item["type"] == "function_call":
        return parse_call(call_id, item["name"], item.get("arguments"))
    if item["type"] == "custom_tool_call":
        return Call(call_id, item["name"], {"input": item.get("input", "")})
    name, field = _BUILT_IN[item["type"]]
    return parse_call(call_id, name, item.get(field))


def with_args(item: Json, args: Json) -> Json:
    if item["type"] == "function_call":
        return item | {"arguments": jsonio.dumps(args).decode()}
    if item["type"] == "custom_tool_call":
        return item | args
    return item | {_BUILT_IN[item["type"]][1]: args}


def results_of(item: Json) -> list[ResultText]:
    call_id = item.get("call_id") or item.get("id", "")
    if item["type"] != "shell_call_output":
        return results_in(item.get("output"), ("output",), call_id, is_error=item.get("status") == "failed")
    return [
        ResultText(
            ("output", at, key), chunk[key], call_id, is_error=bool(chunk["outcome"].get("exit_code", 1))
        )
        for at, chunk in enumerate(item["output"])
        for key in ("stdout", "stderr")
        if chunk.get(key)
    ]


def result_for(item: Json, answer: Answer) -> Json:
    result = {"type": f"{item['type']}_output", "call_id": call_of(item).id, "output": answer.text}
    match item["type"]:
        case "shell_call":
            return result | {
                "output": [{"stdout": "", "stderr": answer.text, "outcome": {"type": "exit", "exit_code": 1}}]
            }
        case "apply_patch_call":
            return result | {"status": "failed"}
        case "local_shell_call":
            return result | {"type": "function_call_output"}
    return result
