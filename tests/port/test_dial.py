import pytest

from sidecar.errors import Refused
from sidecar.intercept.tunnel import Dialler, receive_exactly
from support.port import read_head, tcp_server, unused_port


async def greeting(env):
    dialler = Dialler(env, "https", "git.example.test", 22)
    async with await dialler.next_hop() as stream:
        said = await dialler.go_through(stream)
        return said + await receive_exactly(stream, 5 - len(said))


async def test_a_greeting_that_comes_with_the_proxys_answer_is_kept():
    def proxy(client):
        assert read_head(client).startswith("CONNECT git.example.test:22 ")
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\nSSH-2")

    with tcp_server(proxy) as port:
        assert await greeting({"https_proxy": f"127.0.0.1:{port}"}) == b"SSH-2"


@pytest.mark.parametrize("bound_to", [b"\x01" + bytes(4), b"\x03\x02ab", b"\x04" + bytes(16)])
async def test_socks_with_a_login(bound_to):
    heard = []

    def proxy(client):
        for answer in (b"\x05\x02", b"\x01\x00", b"\x05\x00\x00" + bound_to + b"\x00\x00SSH-2"):
            heard.append(client.recv(99))
            client.sendall(answer)

    with tcp_server(proxy) as port:
        assert await greeting({"ALL_PROXY": f"socks5://ann:pw@127.0.0.1:{port}"}) == b"SSH-2"
    assert heard == [b"\x05\x01\x02", b"\x01\x03ann\x02pw", b"\x05\x01\x00\x03\x10git.example.test\x00\x16"]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (b"HTTP/1.1 407 No\r\n\r\n", 502),
        (b"HTTP/1.1 403 No\r\n\r\n", 403),
        (b"nonsense\r\n\r\n", 502),
        (b"", 502),
    ],
)
async def test_a_proxy_that_refuses_is_named_without_its_password(answer, status):
    with (
        tcp_server(lambda client: read_head(client) and client.sendall(answer)) as port,
        pytest.raises(Refused, match="your proxy") as raised,
    ):
        await greeting({"HTTPS_PROXY": f"http://ann:hunter2@127.0.0.1:{port}"})
    assert raised.value.status == status
    assert "hunter2" not in str(raised.value)


async def test_a_proxy_that_is_down():
    with unused_port() as port, pytest.raises(Refused, match="cannot reach your proxy"):
        await greeting({"HTTPS_PROXY": f"http://127.0.0.1:{port}"})


@pytest.mark.parametrize("proxy", ["ftp://proxy.test", "http://proxy.test:port", "http://[proxy"])
def test_a_senseless_proxy_variable(proxy):
    with pytest.raises(Refused, match="HTTPS_PROXY"):
        Dialler({"HTTPS_PROXY": proxy}, "https", "a.test", 443)


def test_no_proxy_is_honoured():
    env = {"HTTPS_PROXY": "http://proxy.test:3128", "NO_PROXY": ".corp.test"}
    assert [Dialler(env, "https", host, 443).has_http_proxy for host in ("a.corp.test", "a.test")] == [
        False,
        True,
    ]
