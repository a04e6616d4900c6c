"""An agent that talks to a model that we do not see."""

import re
import subprocess
import sys

import pexpect
import pytest

from sidecar.intercept.hosts import Host
from sidecar.intercept.unseen import STREAMED_PIECES, Watch
from support.port import client_for, request_body, serving, tcp_server
from support.requests import make_run
from support.workspace import SIDECAR

HANDSHAKE = [1800, -4000, 100]  # sent, and received
PROMPT, DOWNLOAD, STREAM = [9000], [-16000] * 30, [-150] * STREAMED_PIECES


@pytest.mark.parametrize(
    ("host", "requests", "sizes", "is_named"),
    [
        ("gateway.corp.test", 0, PROMPT, True),
        ("gateway.corp.test", 0, [600, -900] * 30, False),
        ("gateway.corp.test", 0, [300, *STREAM], False),
        ("gateway.corp.test", 1, PROMPT + DOWNLOAD, False),
        ("gateway.corp.test", 1, PROMPT + STREAM, True),
        ("llm.corp.test", 1, PROMPT, True),
        ("github.com", 0, PROMPT + STREAM, False),
        ("passed.corp.test", 0, PROMPT + STREAM, False),
    ],
)
def test_a_tunnel_is_judged_by_its_sizes(host, requests, sizes, is_named):
    run = make_run(folder="/work", hosts=[("passed.corp.test", None)])
    run.tally["requests"] = requests
    watch = Watch(run, Host(host, 443))
    for size in HANDSHAKE + sizes:
        (watch.sent if size > 0 else watch.received)(bytes(abs(size)))
    assert [f"sidecar set hosts '{host}'" in notice for notice in run.notices] == [True] * is_named


def test_the_fix_keeps_the_users_hosts_and_works(workspace, provider):
    provider.default = "Done."
    workspace.sidecar("set", "hosts", "mine.test")

    def ask():
        with workspace.running() as env, client_for(env) as client:
            client.post("https://gateway.corp.test/v1/messages", json=request_body(system="Work. " * 2000))
        return re.search(r"sidecar set hosts '(.*?)'", workspace.exit_line)

    fix = ask()[1]
    assert fix == "mine.test,gateway.corp.test"
    workspace.sidecar("set", "hosts", fix)
    assert (ask(), "sidecar_recall" in provider.requests[-1].tools) == (None, True)


def test_a_connection_that_goes_round_us_is_named_while_it_lasts(workspace):
    agent = (
        "import socket, sys; held = socket.create_connection(('127.0.0.1', sys.argv[1])); sys.stdin.read()"
    )
    with tcp_server(lambda client: client.recv(1)) as port:
        argv = [SIDECAR, "run", "--", sys.executable, "-c", agent, str(port)]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(argv, cwd=workspace.project, env=workspace.env, text=True, **pipes) as run:
            notice = next(line for line in run.stderr if "directly" in line)
    assert f"sidecar set hosts 'localhost:{port},127.0.0.1:{port}'" in notice


def test_the_service_tells_the_shells_own_terminal(workspace, provider):
    provider.default = "Done."
    post = "import urllib.request as web; web.urlopen('https://llm.corp.test/v1/messages', bytes(9000))"
    script = f'eval "$({SIDECAR} env)"; {sys.executable} -c "{post}" 2>/dev/null; read line'
    with serving(workspace), pexpect.spawn("sh", ["-c", script], env=workspace.env, timeout=60) as shell:
        assert shell.expect([r"not protected: run `sidecar set hosts 'llm.corp.test'`", pexpect.EOF]) == 0
