"""The contract with mitmproxy: its TLS layer as tls.py drives it, and our addon in the stock program."""

import random
import re
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
import trio
import trio.testing

import sidecar
from sidecar.intercept.authority import Authority
from sidecar.intercept.tls import ModelHosts, TlsStream
from support.port import ANTHROPIC, client_for, request_body, wait_until
from support.provider import Reply, Stall, shell
from support.workspace import SCRIPTS

HOST = "llm.test"


def client_and_server(notices, *, trusted=True, version=ssl.TLSVersion.TLSv1_3):
    pem = Authority.create([HOST]).pem.decode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])
    if trusted:
        context.load_verify_locations(cadata=pem[pem.index("-----BEGIN CERTIFICATE") :])
    near, far = trio.testing.memory_stream_pair()
    client = trio.SSLStream(near, context, server_hostname=HOST)
    return client, TlsStream(far, b"", (HOST, 443), ModelHosts(pem, notices.append))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(("piece", "size"), [(7, 100), (65536, 1 << 20)])
async def test_bytes_cross_whole_and_the_end_is_announced(nursery, version, piece, size):
    client, server = client_and_server([], version=version)
    sent = random.Random(size).randbytes(size)

    async def echo():
        heard = b""
        while len(heard) < size:
            heard += await server.receive_some(piece)
        await server.send_all(heard)
        await server.aclose()

    nursery.start_soon(echo)
    await client.send_all(sent)
    assert client.selected_alpn_protocol() == "http/1.1"
    assert b"".join([data async for data in client]) == sent  # an end with no close_notify would raise


async def test_a_clients_goodbye_ends_the_stream(nursery):
    client, server = client_and_server([])

    async def leave():
        await client.send_all(b"last")
        await client.aclose()

    nursery.start_soon(leave)
    assert b"".join([data async for data in server]) == b"last"


async def test_a_client_that_distrusts_us_is_named(nursery):
    client, server = client_and_server(notices := [], trusted=False)

    async def refuse():
        with pytest.raises(trio.BrokenResourceError):
            await client.do_handshake()
        await client.transport_stream.send_all(b"\x15\x03\x03\x00\x02\x02\x30")  # trio keeps this alert back

    nursery.start_soon(refuse)
    assert await server.receive_some() == b""
    assert HOST in notices[0]


async def test_what_is_not_tls_ends_the_stream():
    client, server = client_and_server(notices := [])
    await client.transport_stream.send_all(b"\x16 not a handshake")
    assert (await server.receive_some(), notices) == (b"", [])


ADDON = ("-s", Path(sidecar.__file__).parent / "intercept/addon.py", "--listen-host", "127.0.0.1", "-p", "0")


def test_a_stock_mitmdump_hands_model_requests_to_the_relay(workspace, provider):
    go_on, key = threading.Event(), "-".join(["made", "up", "key", "0451", "x7Qp2Lm9"])
    provider.script(shell("sudo ls"), Reply(["First.", Stall(go_on), "Last."]))
    env = workspace.env | {"PYTHONUNBUFFERED": "1", "SHOP_API_KEY": key}
    argv = [SCRIPTS / "mitmdump", *ADDON]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as dump:
        try:
            address = next(found[1] for line in dump.stdout if (found := re.search(r"at (127.+:\d+)", line)))
            roots = workspace.home / ".mitmproxy/mitmproxy-ca-cert.pem"
            wait_until(lambda: roots.exists() and roots.read_bytes())
            body = request_body([{"role": "user", "content": f"Use {key}"}], stream=True)
            with (
                client_for({"HTTPS_PROXY": f"http://{address}", "SSL_CERT_FILE": roots}) as client,
                client.stream("POST", f"{ANTHROPIC}/v1/messages", json=body) as reply,
            ):
                lines = reply.iter_lines()
                assert any("First." in line for line in lines)  # while the provider still holds the rest
                go_on.set()
                assert "Last." in "".join(lines)
            assert any(f"POST {ANTHROPIC}/v1/messages" in line for line in dump.stdout)
        finally:
            dump.terminate()
    assert "[SECRET:" in provider.requests[0]
    assert key not in provider.requests[0]
    assert "sudo ls" in provider.requests[1]


def test_mitmdump_does_not_start_unprotected(workspace):
    done = workspace.run(SCRIPTS / "mitmdump", *ADDON, env={"SIDECAR_MODE": "loud"})
    assert done.returncode == 1
    assert "SIDECAR_MODE" in done.stdout + done.stderr
