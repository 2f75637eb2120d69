import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from tests.cli.conftest import bare, own

__all__ = ["bare", "own"]


@pytest.fixture
def sessions_for(site):
    def make(driver, url=None):
        url = make_url(url or site.settings.database_url).set(drivername=f"postgresql+{driver}")
        if driver == "asyncpg":
            site.stack.push_async_callback((engine := create_async_engine(url)).dispose)
            return async_sessionmaker(engine)
        site.stack.callback((engine := create_engine(url)).dispose)
        return sessionmaker(engine)

    return make
