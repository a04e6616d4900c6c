from types import SimpleNamespace

import pytest

from sidecar import approvals
from sidecar.registration import Registration
from sidecar.run import Run


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def approve(self, action, reason):
        self.asked.append((action, reason))
        return self.answers.pop(0)


def request_with(person):
    run = Run(Registration(token="token", env={"HOME": "/home/dev"}), None, None)
    run.person = person
    return SimpleNamespace(
        run=run, redact=lambda text: text.replace("hunter2", "…"), audit=lambda *_, **__: 0
    )


async def test_only_a_yes_for_this_run_is_remembered_and_only_for_that_question():
    request = request_with(Person("once", "no", None, "run", "no", "no"))
    questions = [("a", "ls")] * 5 + [("b", "ls"), ("a", "pwd")]
    outcomes = [await approvals.ask(request, *question, "Why.") for question in questions]
    assert outcomes == ["approved", "refused", "unanswered", "approved", "approved", "refused", "refused"]


async def test_the_question_is_redacted():
    request = request_with(Person("no"))
    await approvals.ask(request, "a", "echo hunter2", "It prints hunter2.")
    assert request.run.person.asked == [("echo …", "It prints ….")]


async def test_with_nobody_there_nothing_is_approved():
    assert await approvals.ask(request_with(None), "a", "ls", "Why.") == "nobody"


@pytest.mark.parametrize("outcome", ["refused", "unanswered", "nobody"])
def test_only_a_no_is_reported_as_one_and_then_no_other_way_is_offered(outcome):
    told = approvals.refusal(outcome, "Stash it.")
    assert ("said no" in told) == ("Stash it." not in told) == (outcome == "refused")
