import pytest

from support.relay import Stage


@pytest.fixture
async def stage(nursery, provider, tmp_path):
    return Stage(nursery, provider, tmp_path)
