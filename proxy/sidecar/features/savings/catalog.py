"""What is known of a conversation's history. It depends on the turns alone, so a restart changes nothing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.conversation import Result, Turn, View
from sidecar.features.savings import lines, references, tidying
from sidecar.features.savings.references import Index, Source
from sidecar.features.savings.rules import Kind, rules
from sidecar.ledger import archive


@dataclass(slots=True, eq=False)
class Entry:
    """A result that could yet become a stub."""

    result: Result
    kind: Kind
    turn: int  # its place in the history
    offset: int  # the characters of history before its turn
    source: Source
    stub: str | None = None  # made when it is first considered; empty if it cannot be made

    @property
    def removable(self) -> int:
        return len(self.result.text) - len(self.stub) if self.stub else 0

    @property
    def borrowed(self) -> dict[str, int]:
        """The characters that its references stand for, by source."""
        return dict(self.result.facts.get("borrowed", {}))


class Catalog(View):
    def __init__(self) -> None:
        self.index = Index()
        self.entries: list[Entry] = []
        self.lent: Counter[str] = Counter()  # for each source, the characters that references stand for
        self.chars = 0
        self.saved_chars = 0
        self.never_sent_chars = 0  # the part of that which was saved on arrival
        self.named: dict[str, int] = {}  # for each file, the last turn that answered a call naming it
        self.committed = -1  # the last turn that answered a `git commit`
        self.reminders: set[str] = set()  # the standing reminders that have been sent
        self.running: Kind = "output"  # the kind of the last command that was left running
        self._failed_edits: Counter[str] = Counter()  # for each file, since one last succeeded
        self._reads: dict[str, list[Source]] = {}
        self._recalled: list[int] = []
        self._turns = self._offset = 0

    def is_cautious(self) -> bool:
        """The model has lately had to ask for much of what was cut."""
        caution = rules().caution
        recent = self._recalled[-caution.recalls :]
        return len(recent) == caution.recalls and self._turns - recent[0] <= 2 * caution.turns

    def is_misquoted(self, files: Iterable[str]) -> bool:
        """A model whose edits of a file keep failing may have lost its way among the references."""
        return any(self._failed_edits[name] > 1 for name in files)

    def entries_from(self, turn: int) -> list[Entry]:
        return self.entries[bisect_left(self.entries, turn, key=lambda entry: entry.turn) :]

    def retire(self, stubbed: set[Entry]) -> None:
        """Forget results that are about to become their stubs."""
        later = self.entries_from(min(entry.turn for entry in stubbed))
        removed = by_earlier_turns = 0
        turn, kept = -1, []
        for entry in later:
            if entry.turn != turn:
                turn, by_earlier_turns = entry.turn, removed
            entry.offset -= by_earlier_turns
            if entry in stubbed:
                removed += entry.removable
                self.index.remove(entry.source)
                self.lent.subtract(entry.borrowed)
            else:
                kept.append(entry)
        self.entries[-len(later) :] = kept
        self.chars -= removed
        self.saved_chars += removed
        self._offset -= removed

    def read_turn(self, turn: Turn) -> None:
        self._turns, self._offset = self._turns + 1, self.chars
        self.chars += len(turn.text)
        for call in turn.calls:
            self.chars += sum(len(text) for _, text in references.strings(call.args))
            for source, texts in references.written(call):
                self.index.add(source, texts, "none")

    def read_result(self, result: Result) -> None:
        turn = self._turns - 1
        self.chars += len(result.text)
        self.lent.update(result.facts.get("borrowed"))
        if result.call.name == archive.RECALL:
            self._recalled.append(turn)
        facts = result.facts
        if "kind" not in facts:
            return
        saved = facts.get("saved", {})
        self.saved_chars += sum(saved.values())
        self.never_sent_chars += sum(saved.values()) - saved.get("ageing", 0)
        files = facts.get("files", ())
        self.named.update(dict.fromkeys(files, turn))
        for name in files if facts["kind"] == "receipt" else ():
            self._failed_edits[name] = self._failed_edits[name] + 1 if result.is_error else 0
        if facts.get("commits"):
            self.committed = turn
        if facts.get("running"):
            self.running = facts["kind"]
        if reminder := tidying.standing_reminder(tidying.unwrap(result.text, "").tail):
            self.reminders.add(reminder)
        source = references.of_result(result)
        if source.is_file:
            self._add_read(source)
        size = len(result.text) + saved.get("references", 0)
        if result.is_stub or size < rules().references.min_chars or lines.is_too_long(result.text):
            return
        self.index.add(source, result.text.split("\n"), facts.get("margin", "none"))
        if size >= rules().ageing.min_chars and facts["kind"] != "receipt":
            self.entries.append(Entry(result, facts["kind"], turn, self._offset, source))

    def _add_read(self, source: Source) -> None:
        """A file's bare name means its latest read: earlier ones may show other text at the same numbers."""
        reads = self._reads.setdefault(source.name, [])
        if reads:
            reads[-1].name = f"read {len(reads)} of {source.name}"
        reads.append(source)
