import pytest

from sidecar.conversation import Call
from sidecar.features.person import PersonTools
from support.requests import make_request, make_run


@pytest.mark.parametrize(
    ("has_person", "has_sudo", "mode", "offered"),
    [
        (True, True, "guard", ["sudo_run", "ask_user"]),
        (True, False, "guard", ["ask_user"]),
        (True, True, "read-only", ["ask_user"]),
        (True, True, "off", []),
        (False, True, "guard", []),
    ],
)
def test_each_is_offered_only_where_it_can_work(tmp_path, has_person, has_sudo, mode, offered):
    if has_sudo:
        (tmp_path / "sudo").touch(mode=0o755)
    run = make_run({"PATH": str(tmp_path)})
    run.person = object() if has_person else None
    tools = PersonTools(run).tools(make_request(run, settings={"mode": mode}))
    assert [tool.name for tool in tools] == offered


async def test_a_conversation_resumed_with_nobody_there():
    request = make_request()
    answer = await PersonTools(request.run).serve(
        request, Call("1", "sudo_run", {"command": "id", "reason": ""})
    )
    assert answer.is_error
    assert "Nobody" in answer.text


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("sudo_run", {"command": " ", "reason": ""}),
        ("sudo_run", {"command": "a\0b", "reason": ""}),
        ("sudo_run", {"command": "a\ud83d", "reason": ""}),
        ("sudo_run", {"command": ["id"]}),
        ("ask_user", {"questions": [{"id": "a", "question": "?"}] * 2}),
        ("ask_user", {"questions": "why?"}),
    ],
)
async def test_bad_arguments_never_reach_the_person(name, args):
    request = make_request()
    request.run.person = object()
    assert (await PersonTools(request.run).serve(request, Call("1", name, args))).text.startswith(
        "Bad arguments"
    )
