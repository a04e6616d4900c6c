"""What was said in one exchange, for `sidecar show`. It is redacted, and kept in the archive."""

import msgspec

from sidecar import jsonio
from sidecar.jsonio import Json
from sidecar.ledger import archive
from sidecar.ledger.store import Ledger


class Output(msgspec.Struct, omit_defaults=True):
    """A tool's result."""

    call_id: str
    tool: str
    text: str  # as the model got it
    original: str | None = None  # if that was shortened
    is_error: bool = False


class Called(msgspec.Struct):
    id: str
    tool: str
    arguments: Json


class Story(msgspec.Struct, omit_defaults=True):
    earlier_turns: int = 0  # that the sidecar did not see
    summary: str | None = None  # which took the place of old turns
    revised: list[Output] = []  # old results, shortened now
    shortened_calls: int = 0  # old turns whose calls have lost long arguments
    forgot_reasoning: bool = False  # of old turns
    kept_system_prompt: bool = False  # though the agent has changed it
    outputs: list[Output] = []
    prompt: str = ""
    has_media: bool = False
    notes: list[tuple[str, str]] = []  # feature and text
    reply: str = ""
    calls: list[Called] = []


def put(ledger: Ledger, conversation: str, story: Story) -> str:
    return archive.put(ledger, conversation, jsonio.dumps(msgspec.to_builtins(story)).decode())


def get(ledger: Ledger, story_id: str) -> Story | None:
    """None if it was pruned."""
    text = archive.get(ledger, story_id)
    return None if text is None else msgspec.convert(jsonio.loads(text), Story)
