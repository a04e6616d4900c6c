"""Longer waits for a call that only asks whether something has finished. Each poll costs a whole request."""

from dataclasses import replace

from sidecar import agents
from sidecar.actions import bare_name
from sidecar.conversation import Call
from sidecar.features.base import Feature, Request, Stop

# A server never finishes, so the wait grows only as the model keeps asking. The last keeps a cache warm.
_WAITS_MS = (30_000, 90_000, 270_000)


class Polls(Feature):
    name = "polls"

    async def judge(self, request: Request, call: Call) -> Call | Stop:
        key = agents.profile(request.agent).tools.polls.get(bare_name(call.name))
        if not key or request.settings.shrink == "off" or (target := _target(call, key)) is None:
            return call
        in_a_row = 0
        for turn in request.turns[::-2][: len(_WAITS_MS)]:  # the model's, from this one back
            if [(each.name, _target(each, key)) for each in turn.calls] != [(call.name, target)]:
                break
            in_a_row += 1
        asked = call.args.get(key, 0)
        if not in_a_row or not isinstance(asked, int | float) or asked >= _WAITS_MS[in_a_row - 1]:
            return call
        return replace(call, args=call.args | {key: _WAITS_MS[in_a_row - 1]})


def _target(call: Call, key: str) -> dict[str, object] | None:
    """What a call waits for. None if it also types or stops something, or asks not to wait."""
    if call.args.get("chars") or call.args.get("terminate") or call.args.get("block") is False:
        return None
    return {name: value for name, value in call.args.items() if name != key and not name.startswith("max_")}
