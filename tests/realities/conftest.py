import pytest

pytest.register_assert_rewrite("tests.realities.scene")

from tests.realities.scene import staged  # noqa: E402


@pytest.fixture
async def scene(cluster, proxy):
    """Its daemons stop before `proxy` does."""
    async with staged(cluster) as ready:
        yield ready
