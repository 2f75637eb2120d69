import pytest
import structlog
from structlog.testing import capture_logs


@pytest.fixture
def logs():
    """What is logged, which is also kept out of the output of commands that the test runs."""
    with capture_logs() as captured:
        yield captured
    structlog.reset_defaults()  # Otherwise it stays configured, and later tests' logs bypass `logging`.
