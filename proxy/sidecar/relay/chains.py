"""Turning `previous_response_id` back into a whole history, for the replies that passed through here."""

from sidecar.jsonio import Json
from sidecar.relay.incoming import Incoming

MAX_REMEMBERED = 32
_KEY = "previous_response_id"


class Chains:
    def __init__(self) -> None:
        self._histories: dict[str, list[Json]] = {}

    def remember(self, incoming: Incoming, reply: list[Json], reply_id: str | None) -> None:
        if reply_id and incoming.is_steered and incoming.request.get("store") is not False:
            history = incoming.dialect.messages(incoming.request) + incoming.dialect.replayable({}, reply)
            self._histories[reply_id] = history
            if len(self._histories) > MAX_REMEMBERED:
                del self._histories[next(iter(self._histories))]

    def expand(self, incoming: Incoming) -> None:
        request, dialect = incoming.request, incoming.dialect
        if known := self._histories.get(str(request.get(_KEY))):
            rest = {key: value for key, value in request.items() if key != _KEY}
            incoming.request = rest | {dialect.history_key: known + dialect.messages(request)}
