"""What is known of a conversation's history. It depends on the turns alone, so a restart changes nothing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.actions import action_of, kind_of
from sidecar.conversation import Call, Result, Turn, View
from sidecar.features.savings import lines, references, tidying
from sidecar.features.savings.kinds import bare_names
from sidecar.features.savings.references import Index
from sidecar.features.savings.rules import Kind, rules
from sidecar.ledger import archive


@dataclass(slots=True, eq=False)
class Entry:
    """A text that could yet become a stub: a result, or one argument of a call."""

    key: str  # by which references know it
    kind: Kind
    text: str
    turn: int  # its place in the history
    files: Iterable[str]
    result: Result | None = None
    stub: str | None = None  # made when it is first considered; empty if it cannot be made


class Catalog(View):
    def __init__(self) -> None:
        self.index = Index()
        self.entries: list[Entry] = []
        self.lent: Counter[str] = Counter()  # for each source, the characters that references stand for
        self.chars: list[int] = []  # that are sent for each turn, reasoning apart
        self.reasoning_tokens = 0
        self.cut_on_arrival = 0  # characters
        self.named: dict[str, int] = {}  # for each file, the last turn that answered a call naming it
        self.reminders: set[str] = set()  # the standing reminders that have been sent
        self.running: Kind = "output"  # the kind of the last command that was left running
        self._failed_edits: Counter[str] = Counter()  # for each file, since one last succeeded
        self._recalled: list[int] = []
        self._is_sent = True

    def is_cautious(self) -> bool:
        """The model has lately had to ask for much of what was cut."""
        caution = rules().caution
        recent = self._recalled[-caution.recalls :]
        return len(recent) == caution.recalls and len(self.chars) - recent[0] <= 2 * caution.turns

    def is_misquoted(self, files: Iterable[str]) -> bool:
        """A model whose edits of a file keep failing may have lost its way among the references."""
        return any(self._failed_edits[name] > 1 for name in files)

    def read_turn(self, turn: Turn) -> None:
        self._is_sent = not turn.is_summarised
        self.chars.append(len(turn.text) * self._is_sent)
        if self._is_sent:
            self.reasoning_tokens += turn.reasoning_tokens
            for call in turn.calls:
                self._read_call(call, turn.shortened)

    def _read_call(self, call: Call, shortened: dict[str, str]) -> None:
        kind = kind_of(call.name)
        files = bare_names(action_of(call).writes) if kind in ("write", "edit") else ()
        source = references.source_of_call(call, files)
        self.index.name(source)
        for text, margin in () if shortened else references.written(call):
            self.index.add(source, text, margin)
        for _, text in references.strings(call.args):
            self.chars[-1] += len(shortened.get(text, text))
            if (
                kind not in ("other", "todo")
                and len(text) >= rules().ageing.min_chars
                and text not in shortened
            ):
                self.entries.append(Entry(call.id, "argument", text, len(self.chars) - 1, files))

    def read_result(self, result: Result) -> None:
        turn, facts = len(self.chars) - 1, result.facts
        if result.call.name == archive.RECALL:
            self._recalled.append(turn)
        files = facts.get("files", ())
        self.named.update(dict.fromkeys(files, turn))
        for name in files if facts.get("kind") == "receipt" else ():
            self._failed_edits[name] = self._failed_edits[name] + 1 if result.is_error else 0
        if facts.get("running"):
            self.running = facts["kind"]
        saved = facts.get("saved", {})
        self.cut_on_arrival += sum(saved.values()) - saved.get("ageing", 0)
        if not self._is_sent:
            return

        self.chars[-1] += len(result.text)
        self.lent.update(facts.get("borrowed"))
        if reminder := tidying.standing_reminder(tidying.unwrap(result.text, "").tail):
            self.reminders.add(reminder)
        source = references.source_of_result(result)
        self.index.name(source)
        size = len(result.text) + saved.get("references", 0)
        if "kind" not in facts or result.is_stub or lines.is_too_long(result.text):
            return
        if size >= rules().references.min_chars:
            self.index.add(source, result.text, facts.get("margin", "none"))
        if size >= rules().ageing.min_chars and facts["kind"] != "receipt":
            self.entries.append(Entry(result.key, facts["kind"], result.text, turn, files, result))
