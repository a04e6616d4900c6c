"""The fixtures that any test may use, and what the `agents` mark does."""

import pytest

from support import agents
from support.provider import Provider
from support.workspace import Workspace


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def workspace(tmp_path, provider):
    return Workspace(tmp_path, provider)


def pytest_collection_modifyitems(items):
    """Tests of real agents come last, as the process has no network after the first of them."""
    items.sort(key=lambda item: item.get_closest_marker("agents") is not None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    if item.get_closest_marker("agents"):
        agents.prepare()  # outside the test's time limit
    return (yield)
