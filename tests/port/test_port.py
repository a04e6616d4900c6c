"""The port of a live `sidecar run`, as its clients meet it."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys

import pytest
import trustme

from support.port import (
    ANTHROPIC,
    ask,
    client_for,
    read_all,
    read_head,
    request_body,
    send_to_port,
    tcp_server,
    unused_port,
    wait_until,
)
from support.programs import needs
from support.provider import Http, Provider, Reply, Stall, shell
from support.workspace import Workspace


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One run, behind a company proxy that wants a login."""
    with Provider(proxy_login="ann:p@ss") as provider:
        workspace = Workspace(tmp_path_factory.mktemp("port"), provider)
        own = {
            "HTTPS_PROXY": f"http://ann:p%40ss@127.0.0.1:{provider.port}",
            "GIT_SSL_CAINFO": str(provider.ca_file),
        }
        with workspace.running(
            env=own
            | {"SIDECAR_HOSTS": f"localhost:{provider.port},*.corp.test", "SIDECAR_PASS_THROUGH": "api.x.ai"}
        ) as env:
            yield provider, env


@pytest.fixture
def provider(shared):
    shared[0].steps.clear()
    return shared[0]


@pytest.fixture
def env(shared):
    return shared[1]


def issuer_seen(env, host):
    with send_to_port(env, f"CONNECT {host}:443") as connection:
        assert " 200 " in read_head(connection)
        trust = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
        trust.set_alpn_protocols(["h2", "http/1.1"])
        with trust.wrap_socket(connection, server_hostname=host) as tls:
            assert tls.selected_alpn_protocol() != "h2"
            return str(tls.getpeercert()["issuer"])


@pytest.mark.parametrize("host", ["api.anthropic.com", "us-east5-aiplatform.googleapis.com", "llm.corp.test"])
def test_tls_is_ended_for_model_hosts(env, host):
    assert "sidecar CA" in issuer_seen(env, host)


@pytest.mark.parametrize(
    "host", ["github.com", "api.x.ai", "storage.googleapis.com", "api.anthropic.com.example.test"]
)
def test_other_hosts_show_their_own_certificate(env, provider, host):
    assert "sidecar" not in issuer_seen(env, host)
    assert f"{host}:443" in provider.tunnels


def test_a_model_request_is_processed_and_goes_through_the_users_proxy(env, provider):
    provider.script(shell("sudo ls"), "Done.")
    assert ask(env).json()["content"][-1]["text"] == "Done."
    assert provider.requests[-1].host == "api.anthropic.com"


def test_other_routes_of_a_model_host_pass_and_large_bodies_arrive_whole(env, provider):
    data = os.urandom(3_000_000)
    provider.routes["/v1/files"] = lambda request: Http(200, request.raw[::-1])
    with client_for(env) as client:
        assert [client.post(f"{ANTHROPIC}/v1/files", content=data).content for _ in "ab"] == [data[::-1]] * 2


@pytest.mark.parametrize("origin", ["https://packages.example.test", ANTHROPIC])
@pytest.mark.parametrize(
    "line",
    [
        pytest.param('curl -fsS "$0/ping"', marks=needs("curl")),
        pytest.param(
            'npm ping --globalconfig=/dev/null --fetch-retries=0 --registry "$0"', marks=needs("npm")
        ),
        'git ls-remote "$0/repo.git"',
        f'{sys.executable} -c "import sys, urllib.request as r; r.urlopen(sys.argv[1])" "$0/ping"',
    ],
    ids=["curl", "npm", "git", "python"],
)
def test_the_agents_children_still_reach_what_they_trusted(env, provider, line, origin):
    provider.routes["/ping"] = lambda _: Http(200, {})
    provider.routes["/info/refs"] = provider.routes["/HEAD"] = lambda _: Http(200, b"")
    before = len(provider.seen)
    done = subprocess.run(["sh", "-c", line, origin], env=env, cwd=env["HOME"], capture_output=True)
    assert (done.returncode, len(provider.seen) > before) == (0, True), done.stderr


def test_hanging_up_cancels_the_upstream_request(env, provider):
    provider.script(Reply(["Well", Stall(600)]))
    with (
        client_for(env) as client,
        client.stream("POST", f"{ANTHROPIC}/v1/messages", json=request_body(stream=True)) as reply,
    ):
        next(line for line in reply.iter_lines() if "Well" in line)
    wait_until(lambda: provider.requests[-1].abandoned)


@pytest.mark.parametrize(
    "line", ["CONNECT api.anthropic.com:443", "GET http://a.test/", "GET /wrong/http/a.test/"]
)
def test_no_token_no_service(env, line):
    with send_to_port(env, line, token=False) as connection:
        head = read_head(connection)
    assert " 407 " in head
    assert "proxy-authenticate: basic" in head.lower()


@pytest.mark.parametrize("line", ["CONNECT a.test:http", "CONNECT :443", "CONNECT [::1", "GET ftp://a.test/"])
def test_a_senseless_target_is_refused(env, line):
    with send_to_port(env, line) as connection:
        assert " 400 " in read_head(connection)


def test_a_server_may_speak_first_and_a_client_may_stop_sending(env):
    def greet_then_echo(client):
        client.sendall(b"220 hello\n")
        client.sendall(read_all(client).upper())

    with tcp_server(greet_then_echo) as port, send_to_port(env, f"CONNECT 127.0.0.1:{port}") as connection:
        assert " 200 " in read_head(connection)
        assert connection.recv(99) == b"220 hello\n"
        connection.sendall(b"bye")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"BYE"


def test_a_server_that_is_down_is_a_502(env):
    with unused_port() as port, send_to_port(env, f"CONNECT 127.0.0.1:{port}") as connection:
        assert " 502 " in read_head(connection)


def test_plain_http_is_passed_on_without_our_token(env):
    def echo(client):
        client.sendall(read_head(client).encode() + client.recv(4))

    with tcp_server(echo) as port:
        line = f"POST http://127.0.0.1:{port}/a/b?c=%20"
        with send_to_port(env, line, "Content-Length: 4", "X-Odd: Case") as connection:
            connection.sendall(b"body")
            received = read_all(connection).decode()
    assert received.startswith("POST /a/b?c=%20 HTTP/1.1\r\n")
    assert "X-Odd: Case" in received
    assert "Proxy-" not in received
    assert received.endswith("\r\n\r\nbody")


def post_whole_url(env, url, body):
    """As axios does: it leaves TLS to its proxy."""
    with send_to_port(env, f"POST {url}", f"Content-Length: {len(body)}", "Connection: close") as connection:
        connection.sendall(body)
        return read_head(connection)


@pytest.mark.parametrize("path", ["/channels/1/messages", "/api/chat?a=/b"])
def test_an_https_url_of_an_ordinary_host_arrives_whole(env, provider, path):
    provider.routes[path.partition("?")[0]] = lambda _: Http(201, {})
    body = b'{"content": "ghp_%s"}' % (b"a1B2c3D4e5F6" * 3)
    assert " 201 " in post_whole_url(env, f"https://chat.example.test{path}", body)
    assert provider.seen[-1].raw == body
    assert "chat.example.test:443" in provider.tunnels


def test_an_https_url_of_a_model_host_is_processed(env, provider):
    provider.script(shell("sudo ls"), "Done.")
    assert " 200 " in post_whole_url(env, f"{ANTHROPIC}/v1/messages", json.dumps(request_body()).encode())
    assert "sudo ls" in provider.requests[-1]


def test_an_https_url_whose_server_cannot_be_verified_is_sent_nothing(env):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    def stranger(client):
        with contextlib.suppress(OSError):
            context.wrap_socket(client, server_side=True).sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    with tcp_server(stranger) as port:
        assert " 502 " in post_whole_url(env, f"https://127.0.0.1:{port}/", b"")


def test_plain_http_inside_a_tunnel_to_a_model_host_is_processed(env, provider):
    with send_to_port(env, f"CONNECT localhost:{provider.port}") as connection:
        read_head(connection)
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\n\r\n{{{")
        assert " 400 " in read_head(connection)
        assert b"sidecar" in connection.recv(9999)
    assert not any(request.raw == b"{{{" for request in provider.seen)


def test_a_client_that_distrusts_us_does_no_harm(env, provider):
    with (
        send_to_port(env, "CONNECT api.openai.com:443") as connection,
        pytest.raises(ssl.SSLCertVerificationError),
    ):
        read_head(connection)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(connection, server_hostname="api.openai.com")
    provider.script("Still here.")
    assert "Still here." in ask(env).text
