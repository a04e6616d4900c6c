"""The model's todo list, rebuilt from its calls to whichever todo tool it has."""

import re
from dataclasses import dataclass, replace
from typing import Any

from sidecar.actions import kind_of
from sidecar.conversation import Call, Result, View
from sidecar.jsonio import Json

_STATUS_NAMES = {"cancelled": "dropped", "abandoned": "dropped", "deleted": "dropped", "done": "completed"}
_STATUS_AFTER = {
    "start": "in_progress",
    "done": "completed",
    "drop": "dropped",
    "block": "blocked",
    "unblock": "pending",
}


@dataclass(frozen=True, slots=True)
class Todo:
    text: str
    status: str = "pending"  # or in_progress, completed, dropped, blocked
    notes: str = ""
    phase: str = ""
    id: str = ""

    @property
    def is_open(self) -> bool:
        """Work that the model could go on with. A blocked task waits for somebody else."""
        return self.status in ("pending", "in_progress")


class Todos(View):
    def __init__(self) -> None:
        self.items: list[Todo] = []
        self._latest: Call | None = None  # a result of several texts counts once

    def read_result(self, result: Result) -> None:
        if kind_of(result.call.name) == "todo" and not result.is_error and result.call is not self._latest:
            self.items, self._latest = _after(self.items, result), result.call


def _after(todos: list[Todo], result: Result) -> list[Todo]:
    args = result.call.args
    if isinstance(whole := args.get("todos", args.get("plan")), list):
        return [_todo(item) for item in whole if isinstance(item, dict)]
    if "taskId" in args:
        return [_updated(todo, args) if todo.id == str(args["taskId"]) else todo for todo in todos]
    if "subject" in args:
        number = re.search(r"#(\d+)", result.raw)
        return [*todos, Todo(str(args["subject"]), id=number[1] if number else "")]
    return after_operation(todos, args)


def _todo(item: Json) -> Todo:
    text = item.get("content") or item.get("step") or item.get("description") or ""
    return Todo(str(text), _status(item.get("status") or "pending"), str(item.get("notes") or ""))


def _updated(todo: Todo, args: Json) -> Todo:
    status = _status(args.get("status") or todo.status)
    return replace(todo, text=str(args.get("subject") or todo.text), status=status)


def _status(name: object) -> str:
    return _STATUS_NAMES.get(str(name), str(name))


def after_operation(todos: list[Todo], args: Json) -> list[Todo]:
    """omp's `todo`, and the toolbox's."""
    operation = str(args.get("op") or ("init" if args.get("list") else "append"))
    if operation in ("init", "append"):
        groups = [group for group in _list(args.get("list")) if isinstance(group, dict)] or [args]
        added = [
            Todo(str(text), phase=str(group.get("phase") or "Tasks"))
            for group in groups
            for text in _list(group.get("items"))
        ]
        return added if operation == "init" else todos + added

    def is_meant(todo: Todo) -> bool:
        return todo.text == args["task"] if args.get("task") else args.get("phase") in (None, "", todo.phase)

    if operation == "rm":
        return [todo for todo in todos if not is_meant(todo)]
    if operation not in _STATUS_AFTER:
        return todos
    status, notes = _STATUS_AFTER[operation], str(args.get("reason") or "")
    return [
        replace(todo, status=status, notes=notes) if is_meant(todo) and todo.status != "completed" else todo
        for todo in todos
    ]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
