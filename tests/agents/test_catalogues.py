"""The hosts that we intercept, against the lists of providers that omp and pi ship."""

import re
from urllib.parse import urlsplit

import pytest

from sidecar.intercept import hosts
from support import installs

pytestmark = pytest.mark.agents

CATALOGUES = {
    "omp": "@oh-my-pi/pi-catalog/src/models.json",
    "pi": "@earendil-works/pi-ai/dist/providers/data/*.json",
}
LEFT_ALONE = {"gitlab.com"}  # it is people's git server, and its own agent speaks over a WebSocket


@pytest.mark.parametrize("name", CATALOGUES)
def test_every_provider_is_covered(name):
    text = "".join(file.read_text() for file in installs.install(name).parent.glob(CATALOGUES[name]))
    text = text.replace("{location}", "us-east5").replace("{region}", "us-east-1")
    listed = {urlsplit(url).hostname for url in re.findall(r'"baseUrl": ?"(https://[^"]+)"', text)}
    ours = [*hosts.shipped(), *hosts.mixed()]
    assert len(listed) > 25
    assert {each for each in listed if not any(host.covers(each, 443) for host in ours)} <= LEFT_ALONE
