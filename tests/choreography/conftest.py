import pytest

from sagaflow.core import turn
from sagaflow.runtime import asker
from tests.runtime.conftest import site, urls
from tests.runtime.support import Default

__all__ = ["site", "urls"]


@pytest.fixture(autouse=True)
def choreographed(monkeypatch):
    """Resends and reminders would make up for a chain that breaks, so they are off unless a test turns them on."""
    monkeypatch.setattr(Default, "mode", "choreographed")
    monkeypatch.setattr(turn, "FIRST_RESEND", 300)
    monkeypatch.setattr(asker, "FIRST_REMINDER", 300)
