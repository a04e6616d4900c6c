import re

import pytest
import trio
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sidecar.toolbox import registry
from sidecar.toolbox.local import LocalToolbox


class Tools:
    """Calls tools as `sidecar tool` does: each call starts afresh, with only what is on disk."""

    def __init__(self, workspace):
        self.project = workspace.project
        self.env = dict(workspace.env)

    def attempt(self, tool, /, **arguments):
        toolbox = LocalToolbox(self.env, self.project, is_one_call=True)
        return trio.run(toolbox.call, registry.named(tool), arguments)

    def __call__(self, tool, /, **arguments):
        output = self.attempt(tool, **arguments)
        assert not output.is_error, output.text
        return output.text

    def fails(self, tool, /, **arguments):
        output = self.attempt(tool, **arguments)
        assert output.is_error, output.text
        return output.text

    def file(self, name, content=""):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def header(self, name):
        return re.match(r"\[.*#[0-9A-F]{4}\]", self("read", path=name, limit=1))[0]

    def edited(self, name, content, operations):
        path = self.file(name, content)
        self("edit", input=f"{self.header(name)}\n{operations}")
        return path.read_bytes().decode() if isinstance(content, str) else path.read_bytes()


@pytest.fixture
def tools(workspace):
    return Tools(workspace)


@pytest.fixture
def token():
    return "ghp_" + "".join("aB3dE9fGh1JkL7mNo5PqR2sTu8VwX4yZ6c0C"[n * 7 % 36] for n in range(36))


@pytest.fixture(scope="session")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
