"""With a stand-in for the `meridian` program: a server that has only its health route."""

import os
import socket
import sys

import pytest

from sidecar import cli
from standins.engram import Engram

PROGRAM = f"""#!{sys.executable}
import http.server, os
class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()
place = os.environ["MERIDIAN_HOST"], int(os.environ["MERIDIAN_PORT"])
http.server.HTTPServer(place, Health).serve_forever()
"""


@pytest.fixture
def meridian(tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("MERIDIAN_BASE_URL", f"http://127.0.0.1:{free.getsockname()[1]}/")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sidecar.services.meridian.START_SECONDS", 60)

    def run(action, program=None):
        if program:
            (tmp_path / "meridian").write_text(program)
            (tmp_path / "meridian").chmod(0o755)
        return cli.main(["meridian", action]), "".join(capsys.readouterr())

    yield run
    run("stop")


def test_it_is_started_once_and_stopped(meridian):
    assert meridian("status")[0] == 1
    status, said = meridian("start", PROGRAM)
    assert status == 0 and os.environ["MERIDIAN_BASE_URL"].rstrip("/") in said
    assert meridian("start", "#!/bin/sh\nexit 1")[0] == meridian("status")[0] == meridian("stop")[0] == 0
    assert meridian("status")[0] == 1


@pytest.mark.parametrize(("program", "cause"), [(None, "not on PATH"), ("#!/bin/sh\nexit 1", "meridian.log")])
def test_a_failed_start_names_its_cause(meridian, program, cause):
    status, said = meridian("start", program)
    assert status == 2 and cause in said


def test_a_server_that_we_did_not_start_is_left_running(meridian, monkeypatch):
    with Engram() as other:
        monkeypatch.setenv("OPPI_MERIDIAN_BASE_URL", other.url)
        assert "left alone" in meridian("stop")[1] and meridian("status")[0] == 0
    monkeypatch.delenv("OPPI_MERIDIAN_BASE_URL")
