import pytest

from sidecar import approvals
from support.guard_session import Person
from support.requests import make_request, make_run


def request_with(person):
    run = make_run()
    run.person = person
    return make_request(run, redact=lambda text: text.replace("hunter2", "…"))


async def test_only_a_yes_for_this_run_is_remembered_and_only_for_that_question():
    request = request_with(Person("once", "no", None, "run", "no", "no"))
    questions = [("a", "ls")] * 5 + [("b", "ls"), ("a", "pwd")]
    outcomes = [await approvals.ask(request, *question, "Why.") for question in questions]
    assert outcomes == ["approved", "refused", "unanswered", "approved", "approved", "refused", "refused"]


async def test_the_question_is_redacted():
    request = request_with(Person("no"))
    await approvals.ask(request, "a", "echo hunter2", "It prints hunter2.")
    assert (request.run.person.asked, request.run.person.reasons) == (["echo …"], ["It prints …."])


async def test_with_nobody_there_nothing_is_approved():
    assert await approvals.ask(request_with(None), "a", "ls", "Why.") == "nobody"


@pytest.mark.parametrize("outcome", ["refused", "unanswered", "nobody"])
def test_only_a_no_is_reported_as_one_and_then_no_other_way_is_offered(outcome):
    told = approvals.refusal(outcome, "Stash it.")
    assert ("said no" in told) == ("Stash it." not in told) == (outcome == "refused")
