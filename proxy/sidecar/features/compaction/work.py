"""What a summary must keep: the todos, and the changes that the agent never saw."""

from dataclasses import dataclass, field

from sidecar.todos import Todo

MAX_OUTCOMES = 200
MAX_FILES = 200


@dataclass(slots=True)
class Work:
    """A session's todos. Outcomes stay when the model drops finished todos, or the history is summarised."""

    remaining: list[Todo] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)  # by tools that the sidecar serves

    def update(self, todos: list[Todo]) -> None:
        self.remaining = [todo for todo in todos if todo.status not in ("completed", "dropped")]
        for todo in self.remaining:
            self.outcomes.pop(todo.text, None)
        self.outcomes |= {todo.text: todo.notes for todo in todos if todo.status == "completed"}
        self.outcomes = dict(list(self.outcomes.items())[-MAX_OUTCOMES:])

    def add_changed(self, paths: list[str]) -> None:
        self.changed = list(dict.fromkeys(self.changed + paths))[-MAX_FILES:]

    def described(self) -> str:
        remaining = [_item(f"[{todo.status}] {todo.text}", todo.notes) for todo in self.remaining]
        finished = [_item(text, notes) for text, notes in self.outcomes.items()]
        sections = (
            ("Open todos:", remaining),
            ("Finished todos, which the final answer must cover:", finished),
            ("Files changed with the sidecar's tools:", [f"- {path}" for path in self.changed]),
        )
        return "\n\n".join("\n".join([heading, *items]) for heading, items in sections if items)


def _item(text: str, notes: str) -> str:
    return f"- {text}: {notes}" if notes else f"- {text}"
