import pytest

from sidecar.redaction import redactor
from sidecar.settings import Settings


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
