import pytest

from sidecar.todos import Todos
from support.requests import make_request, tool_turns


@pytest.mark.parametrize(
    "calls",
    [
        [("TodoWrite", {"todos": [{"content": "a", "status": "completed"}, {"content": "b"}]}, "")],
        [("update_plan", {"plan": [{"step": "a", "status": "completed"}, {"step": "b"}]}, "")],
        [("write_todos", {"todos": [{"description": "a", "status": "cancelled"}, {"description": "b"}]}, "")],
        [
            ("TaskCreate", {"subject": "a"}, "Task #4 created successfully: a"),
            ("TaskCreate", {"subject": "b"}, "Task #5 created successfully: b"),
            ("TaskUpdate", {"taskId": "4", "status": "completed"}, ""),
        ],
        [
            ("todo", {"op": "init", "list": [{"phase": "One", "items": ["a", "c"]}]}, ""),
            ("todo", {"op": "append", "phase": "Two", "items": ["b"]}, ""),
            ("todo", {"op": "rm", "task": "c"}, ""),
            ("todo", {"op": "done", "phase": "One"}, ""),
        ],
    ],
)
def test_each_agents_tool(calls):
    request = make_request()
    for call in calls:
        request.conversation.turns += tool_turns(*call)
        request.conversation.view(Todos)
    request.conversation.turns += tool_turns("todo", {"op": "rm"}, "refused", is_error=True)
    assert [(todo.text, todo.is_open) for todo in request.conversation.view(Todos).items] == [
        ("a", False),
        ("b", True),
    ]
