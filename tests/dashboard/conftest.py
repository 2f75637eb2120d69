import pytest

from tests.dashboard.support import visitor
from tests.runtime.conftest import pytest_generate_tests, site, urls  # noqa: F401


@pytest.fixture
async def web(site, monkeypatch):  # noqa: F811
    """A client of a dashboard that knows everyone as ada."""
    monkeypatch.setattr("sagaflow.dashboard.backend.FRESH_FOR", 0)
    return await visitor(site, authenticate=lambda request: "ada")
