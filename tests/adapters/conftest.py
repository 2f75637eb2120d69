import pytest

from tests.adapters.services import KINDS, Service, cases
from tests.conftest import empty_database


@pytest.fixture(params=cases(KINDS))
def kind(request):
    return request.param


@pytest.fixture
def service_url(kind, request, servers, tmp_path):
    if "postgresql" in kind:
        with empty_database(servers.database_url) as url:
            yield url
    else:
        yield request.getfixturevalue("mariadb_url") if "mariadb" in kind else f"sqlite:///{tmp_path}/service.db"


@pytest.fixture
async def service(kind, service_url, site):
    """A service whose database is not the orchestrator's."""
    service = Service(site, kind.partition("-")[0], service_url)
    await service.query("CREATE TABLE effects (run varchar(50), what varchar(20))")
    return service
