import httpx
import pytest

from sidecar import outbound


@pytest.mark.parametrize(
    ("env", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, "http://proxy.test:3128"),
        ({"all_proxy": "socks://proxy.test"}, "socks5://proxy.test"),
        ({"HTTPS_PROXY": "proxy.test", "NO_PROXY": "other.test, *.example.test"}, None),
        ({"HTTPS_PROXY": "proxy.test", "no_proxy": "a.test EXAMPLE.test"}, None),
        (
            {"HTTPS_PROXY": "proxy.test", "NO_PROXY": "ample.test,example.test:8443,10.0.0.0/8"},
            "http://proxy.test",
        ),
    ],
)
def test_the_users_proxy_as_people_write_it(env, proxy):
    assert outbound.proxy_for(env, "https", "api.example.test", None) == proxy


@pytest.mark.parametrize("exempt", ["10.0.0.0/8", "10.1.2.3", "10.1.2.3:443", "*"])
def test_an_address_is_exempt_by_itself_or_by_its_network(exempt):
    assert (
        outbound.proxy_for({"HTTPS_PROXY": "proxy.test", "NO_PROXY": exempt}, "https", "10.1.2.3", 443)
        is None
    )


@pytest.mark.parametrize("proxy", ["ftp://proxy.test", "http://ann:pass#word@proxy.test", "http://"])
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy):
    with pytest.raises(httpx.ProxyError, match=r"^your own HTTPS_PROXY .* URL$"):
        await outbound.client({"HTTPS_PROXY": proxy}).get("https://api.example.test")


def test_stale_bundle_variables_leave_the_usual_roots():
    stale = outbound.trust({"SSL_CERT_FILE": "/gone.pem", "NODE_EXTRA_CA_CERTS": "/gone.pem"})
    assert stale.check_hostname
    assert stale.get_ca_certs() == outbound.trust({}).get_ca_certs() != []
