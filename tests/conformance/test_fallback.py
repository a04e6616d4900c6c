"""Providers that refuse our version of a request, in every dialect. Each test has a model of its own."""

import os

import pytest

from support.clients import CLIENTS
from support.provider import Http, shell

pytestmark = pytest.mark.parametrize("client", [(kind, True) for kind in CLIENTS], indirect=True)


@pytest.fixture
def refuse(model, client, monkeypatch):
    client.model += f"-{os.urandom(4).hex()}"

    def refuse(is_refused):
        respond, error = model.respond, Http(400, {"error": {"code": 400, "message": "Bad Request"}})
        monkeypatch.setattr(model, "respond", lambda each: error if is_refused(each) else respond(each))

    return refuse


def test_a_provider_that_takes_only_the_agents_bytes_gets_them_compressed_as_they_were(client, model, refuse):
    client.encoding = "zstd"
    refuse(lambda request: request.content != client.sent[-1] or "content-encoding" not in request.headers)
    model.script(shell("make"), shell("ls"), shell("sudo ls"), "Done.")
    client.say("Build it.")
    client.answer("".join(f"building module_{n}\n" for n in range(1000)))
    stopped = client.answer("a.txt")
    assert (stopped.calls, "sudo" in stopped.text) == ([], True)
    assert client.say("Then leave it.").text == "Done."


def test_a_provider_that_refuses_our_tools_keeps_the_overlay_and_the_guard(client, model, refuse):
    refuse(lambda request: b"sidecar_recall" in request.content)
    model.script(shell("ls"), shell("sudo ls"), shell("pwd"), "Done.")
    client.say("Go.")
    client.answer("a.txt")
    assert model.requests[-1].results[-1].text.startswith("Not run")
    assert client.answer("/").text == "Done."
    assert "# Caveman" in model.requests[-1].system
