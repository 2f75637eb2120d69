from contextlib import AsyncExitStack

import pytest

from sagaflow.core.engine import transition
from sagaflow.core.inbox import leases
from sagaflow.store.sqlite.database import Sqlite
from tests.site import Default, Site

TOGETHER = pytest.param("together", marks=pytest.mark.slow)


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if marked("both_modes") and not marked("orchestrated_only"):
        metafunc.parametrize("mode", ["orchestrated", "choreographed", TOGETHER], indirect=True)
    if marked("embedded_too") and not marked("servers_only"):
        metafunc.parametrize("site", ["servers", "embedded"], indirect=True)


@pytest.fixture(autouse=True)
def mode(request, monkeypatch):
    chosen = getattr(request, "param", "orchestrated")
    monkeypatch.setattr(Default, "together", chosen == "together")
    monkeypatch.setattr(Default, "mode", "orchestrated" if Default.together else chosen)
    return Default.mode


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "LEASE", 1.0)


@pytest.fixture
def no_resends(monkeypatch):
    """So that a test of prompt recovery cannot pass by the slow way."""
    monkeypatch.setattr(transition, "FIRST_RESEND", 300)


@pytest.fixture
def quick_resends(monkeypatch):
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.5)


@pytest.fixture
def urls(request, tmp_path):
    """A broker URL and a database URL, for the kind of site that the test is parametrised with."""
    callspec = getattr(request.node, "callspec", None)
    if callspec and callspec.params.get("site") == "embedded":
        return None, f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("broker_url"), request.getfixturevalue("database_url")


@pytest.fixture
async def site(urls, namespace):
    async with AsyncExitStack() as stack:
        site = Site(stack, *urls, namespace)
        if file := site.settings.sqlite_file():  # The client comes first here, and only visits files that exist.
            database = Sqlite(file)
            await database.open()
            await database.close()
        yield await site.open()
