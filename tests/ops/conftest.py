import pytest

from sagaflow.ops.console import open_console
from tests.cli.conftest import own

__all__ = ["own"]


@pytest.fixture
def console(site):
    """Call it once a process has set up the database."""
    return lambda: site.stack.enter_async_context(open_console(site.settings))
