"""The export, as otel-tui shows it. That program holds the OpenTelemetry Collector's own receiver."""

import socket

import pytest

from servers import programs
from support.clients import Anthropic
from support.script import shell
from support.window import open_window

pytestmark = pytest.mark.servers


def test_a_run_can_be_watched(workspace, provider):
    options = ["--host", "127.0.0.1", "--disable-internal-metrics"]
    with open_window(workspace, str(programs.install("otel-tui")), *options, size=(60, 220)) as window:
        window.wait_for("Traces")
        window.until(lambda: socket.socket().connect_ex(("127.0.0.1", 4318)) == 0)
        provider.script(shell("sudo id"), "Done.")
        standard = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "OTEL_SERVICE_NAME": "nightly"}
        with workspace.running(env={"SIDECAR_OTLP": "on"} | standard) as env:
            client = Anthropic(env, stream=True)
            client.say("Work")
            client.http.close()
        window.wait_for("nightly")
        window.type("\r")
        for text in ("invoke_agent", "chat claude-", "sidecar stopped"):
            window.wait_for(text)
        window.type("\x1b")
        window.until(lambda: "Trace Timeline" not in window.text)
        window.type("\t")
        for text in ("gen_ai.client.token.usage", "sidecar.cost"):
            window.wait_for(text)
