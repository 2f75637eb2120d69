import pytest

from sagaflow.client import broker_rpc
from sagaflow.core.engine import transition
from tests.site import Default


@pytest.fixture(autouse=True)
def choreographed(monkeypatch):
    """Resends and reminders would make up for a chain that breaks, so they are off unless a test turns them on."""
    monkeypatch.setattr(Default, "mode", "choreographed")
    monkeypatch.setattr(transition, "FIRST_RESEND", 300)
    monkeypatch.setattr(broker_rpc, "FIRST_REMINDER", 300)
