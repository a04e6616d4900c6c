import pytest

from support.relay import Stage


@pytest.fixture
async def stage(nursery, provider, tmp_path):
    stage = Stage(nursery, provider, tmp_path)
    await stage.start()
    return stage
