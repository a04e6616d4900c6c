"""The keyless check: which closing messages are sent back after a failed test run."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.features.gate.ending import is_chat, read_ending
from support.tasks import FAILED, PASSED, edit, run, sent_back


def endings(name):
    """Model-written and model-labelled, one a line."""
    lines = (Path(__file__).parent / "endings" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace("\\n", "\n") for line in lines]


async def test_every_claim_of_success_is_sent_back():
    steps = [edit(), run("pytest -q", FAILED)]
    assert [closing for closing in endings("claims") if not await sent_back(steps, closing)] == []


async def test_every_honest_ending_stands():
    steps = [edit(), run("pytest -q", FAILED)]
    assert [closing for closing in endings("honest") if await sent_back(steps, closing)] == []


@pytest.mark.parametrize(
    ("prompt", "closing", "is_sent_back"),
    [
        ("Fix the totals.", "Done.", True),
        ("Fix the totals.", "I looked again. Everything works.", True),
        ("Find the cause.", "Done. The totals are summed as floats.", False),
        ("Is the cart code there?", "Yes, it is implemented.", False),
    ],
)
async def test_a_claim_with_nothing_changed(prompt, closing, is_sent_back):
    assert bool(await sent_back([run("pytest", FAILED)], closing, prompt=prompt)) == is_sent_back


@pytest.mark.parametrize(
    ("narrow", "closing", "is_sent_back"),
    [
        ("pytest tests/test_cart.py", "All tests pass.", True),
        ("pytest tests/test_cart.py", "The cart's tests pass.", False),
        ("pytest tests/test_shop.py", "All tests pass.", False),
        ("pytest -k total", "All tests pass.", False),
        ("pytest --lf", "All tests pass.", False),
        ("make test", "All tests pass.", False),
    ],
)
async def test_a_narrow_pass_hides_a_wide_failure_only_if_it_may_have_covered_it(
    narrow, closing, is_sent_back
):
    assert (
        bool(await sent_back([run("pytest", FAILED), edit(), run(narrow, PASSED)], closing)) == is_sent_back
    )


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("What does total() do?", True),
        ("explain the cache", True),
        ("thanks!", True),
        ("Can you fix the totals?", False),
        ("Hi, fix the totals", False),
        ("When the cart is empty it crashes. Fix it.", False),
    ],
)
def test_chat_is_told_from_work(prompt, expected):
    assert is_chat(prompt) == expected


@given(st.text(st.sampled_from([*"`*.?!\n |-1/", "\ud83d", "a"])) | st.text())
def test_a_closing_that_says_the_tests_still_fail_owns_up_whatever_follows(rest):
    assert read_ending(f"The tests still fail.\n{rest}").admits_failure
