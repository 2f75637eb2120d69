import pytest

from tests.conftest import empty_database
from tests.recovery.support import Split


@pytest.fixture
def inbox_url(servers):
    with empty_database(servers.database_url) as url:
        yield url


@pytest.fixture
def split(inbox_url, site, tmp_path):
    return Split(site, inbox_url, tmp_path)
