from contextlib import AsyncExitStack

import pytest

from tests.runtime.support import Site


@pytest.fixture
async def site(broker_url, database_url, namespace):
    async with AsyncExitStack() as stack:
        yield await Site(stack, broker_url, database_url, namespace).open()
