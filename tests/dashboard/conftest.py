import pytest

from tests.dashboard.support import visitor


@pytest.fixture
async def web(site, monkeypatch):
    """A client of a dashboard that knows everyone as ada."""
    monkeypatch.setattr("sagaflow.dashboard.backend.FRESH_FOR", 0)
    return await visitor(site, authenticate=lambda request: "ada")
