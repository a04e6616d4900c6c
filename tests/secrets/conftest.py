import pytest

from sidecar.conversation import Call
from sidecar.features.secrets import Secrets
from sidecar.redaction import redactor
from sidecar.settings import Settings
from support.requests import make_request, make_run
from support.trees import commit


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home/project").mkdir(parents=True)
    return tmp_path / "home"


@pytest.fixture
def project(home):
    return home / "project"


@pytest.fixture
def start(home, project):
    """Each call is a fresh process of one installation, and gives its redactor."""

    def start(env=None, **settings):
        return redactor({"HOME": str(home), **(env or {})}, project, Settings(**settings))

    return start


@pytest.fixture
def repository(project):
    commit(project, {".gitignore": ".env\nprivate/\n", "app.py": "print(1)\n"})
    return project


@pytest.fixture
def session(home, project):
    class Session:
        """A fresh process, with the feature and one conversation."""

        def __init__(self, **env):
            self.run = make_run({"HOME": str(home), **env})
            self.secrets = Secrets(self.run)
            self.redact = self.run.redaction.redactor(Settings(), project)
            self.request = make_request(self.run, project=project, redact=self.redact)

        async def hide(self, text):
            await self.run.redaction.ready(project, project, Settings())
            return self.redact(text)

        async def judge(self, name, **args):
            await self.hide("")
            return await self.secrets.judge(self.request, Call("call_1", name, args))

    return Session
