import gc

import trio

from sidecar.intercept.admission import Admission
from sidecar.intercept.client import Client
from sidecar.intercept.hosts import Host
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.relay.server import Relay


async def test_an_idle_client_lets_go_of_its_relay(nursery, autojump_clock):
    admission = Admission(registration=Registration(token="t", env={}), hosts=[Host("a.test")], authority="")
    client = Client(admission, Ledger(None), nursery)

    def has_relay():
        return any(type(each) is Relay and each.run is client.run for each in gc.get_objects())

    assert client.is_model_host("a.test", 443)
    client.rest_if_idle(60)
    assert has_relay()
    await trio.sleep(61)
    client.rest_if_idle(60)
    assert not has_relay()
    assert client.is_model_host("a.test", 443)
