import gc

import trio

from sidecar.intercept.port import Interceptor
from sidecar.ledger.store import Ledger
from sidecar.registration import Registration
from sidecar.relay.server import Relay
from sidecar.run import Run


async def test_an_idle_interceptor_lets_go_of_its_relay(nursery, autojump_clock):
    registration = Registration(token="t", env={}, hosts=[("a.test", None)])
    interceptor = Interceptor(Run(registration, Ledger(None), nursery))

    def has_relay():
        return any(type(each) is Relay and each.run is interceptor.run for each in gc.get_objects())

    assert interceptor.is_model_host("a.test", 443)
    interceptor.rest_if_idle(60)
    assert has_relay()
    await trio.sleep(61)
    interceptor.rest_if_idle(60)
    assert not has_relay()
    assert interceptor.is_model_host("a.test", 443)
