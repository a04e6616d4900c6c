import contextlib
import ssl

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from sidecar.errors import SettingsError
from sidecar.intercept import hosts
from sidecar.intercept.authority import Authority
from sidecar.intercept.hosts import Host
from sidecar.intercept.urls import read_repointed, repoint
from sidecar.registration import Registration


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        ("LLM.Corp.test.", Host("llm.corp.test")),
        ("localhost:4000", Host("localhost", 4000)),
        ("https://me:pw@llm.test/v1", Host("llm.test", 443)),
        ("http://[::1]:11434", Host("::1", 11434)),
        ("fd00::1", Host("fd00::1")),
        (".corp.test", Host("*.corp.test")),
        ("bücher.test", Host("xn--bcher-kva.test")),
    ],
)
def test_hosts_as_people_type_them(typed, host):
    assert hosts.from_setting([typed]) == [host]


@pytest.mark.parametrize("typed", ["*", "a b", "a.test:port", "http://", "a*.test", "a..test"])
def test_what_is_no_host_is_named(typed):
    with pytest.raises(SettingsError, match="is not a host"):
        hosts.from_setting([typed])


def test_a_wildcard_covers_whole_labels_only():
    covered = [Host("*.corp.test").covers(name, 443) for name in ("a.b.corp.test", "evilcorp.test")]
    assert covered == [True, False]


def test_every_shipped_host_is_well_formed():
    assert all(Host.parse(host.name) == host for host in hosts.shipped())


@given(
    st.sampled_from(["http://localhost:4000", "https://[::1]:8443", "http://10.0.0.2"]),
    st.from_regex(r"(/[a-z0-9%._-]{1,6}){0,3}", fullmatch=True),
    st.sampled_from(["/v1/messages", "/v1/messages?beta=true&a=/b"]),
)
def test_a_repointed_url_names_the_real_one(origin, prefix, route):
    target = repoint(origin + prefix, 1234, "token").removeprefix("http://127.0.0.1:1234") + route
    assert read_repointed(target) == ("token", origin + prefix + route)


def test_variables_that_are_not_utf8_survive_the_handover():
    registration = Registration(token="t", env={"A": "caf\udce9"}, hosts=[("a.test", 443), ("b.test", None)])
    assert Registration.decode(registration.encode()) == registration


def handshake(authority, host, folder):
    key, certificate = authority.issue(host)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "leaf.pem").write_bytes(private + certificate.public_bytes(pem))
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(folder / "leaf.pem")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = serving.wrap_bio(up, down, server_side=True)
    client = ssl.create_default_context(cadata=authority.certificate.public_bytes(pem).decode()).wrap_bio(
        down, up, False, host
    )
    for side in (client, server):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


@pytest.mark.parametrize("own", [[], [Host("10.0.0.2")]])
def test_the_ca_can_vouch_for_model_hosts_only(own, tmp_path):
    authority = Authority.load(Authority.create(host.name for host in [*hosts.shipped(), *own]).pem)
    for host in ["api.anthropic.com", "mine.openai.azure.com", *(host.name for host in own)]:
        handshake(authority, host, tmp_path)
    for host in [
        "github.com",
        "anthropic.com",
        "storage.googleapis.com",
        "s3.amazonaws.com",
        "10.0.0.3",
        "::1",
    ]:
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree"):
            handshake(authority, host, tmp_path)
