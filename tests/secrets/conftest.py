import pytest

from sidecar.features.secrets import Keeper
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
        keeper = Keeper({"HOME": str(home), **(env or {})})
        keeper.refresh(project)
        return keeper.redactor(Settings(**settings))

    return start
