"""One `sidecar run` serves the whole suite. Each test is a conversation, held in every dialect."""

import itertools
from typing import NamedTuple

import pytest

from standins.jev import Jev
from support.clients import CLIENTS
from support.provider import Provider
from support.workspace import Workspace


class Stage(NamedTuple):
    workspace: Workspace
    jev: Jev
    env: dict  # as the agent has it


@pytest.fixture(scope="session")
def stage(tmp_path_factory):
    with Provider(binds=True, proxy_login="ann:letmein") as provider, Jev() as jev:
        workspace = Workspace(tmp_path_factory.mktemp("conformance"), provider)
        workspace.add_rtk()
        with workspace.running(env=jev.env | {"SIDECAR_CAVEMAN": "full", "SIDECAR_PONYTAIL": "lite"}) as env:
            yield Stage(workspace, jev, env)


@pytest.fixture
def model(stage):
    """The shared provider. Every test ends with its script used up, and with nothing refused."""
    provider = stage.workspace.provider
    for record in (provider.steps, provider.requests, provider.counts, provider.refused, provider.seen):
        record.clear()
    provider.default = None
    yield provider
    assert provider.refused == []
    assert not provider.steps


@pytest.fixture
def jev(stage):
    stage.jev.requests.clear()
    yield stage.jev
    stage.jev.verdicts = [True]
    stage.jev.faults.clear()


@pytest.fixture(
    params=list(itertools.product(CLIENTS, (True, False))),
    ids=lambda pair: f"{pair[0].__name__}-{'stream' if pair[1] else 'whole'}",
)
def client(request, stage):
    kind, stream = request.param
    client = kind(stage.env, stream)
    yield client
    client.http.close()
