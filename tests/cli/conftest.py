import secrets
from urllib.parse import urlsplit

import pytest

from tests.cli.support import APP, Deployment
from tests.conftest import execute


@pytest.fixture(scope="package")
def site(servers, tmp_path_factory):
    """An orchestrator and a worker that tests share, and so must not stop."""
    name = f"test_{secrets.token_hex(6)}"
    execute(servers.database_url, f"CREATE DATABASE {name}")
    database_url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
    with Deployment(tmp_path_factory.mktemp("site"), servers.broker_url, database_url) as site:
        site.orchestrator, site.worker = site.start("orchestrator", APP), site.start("worker", APP)
        site.orchestrator.ready()
        site.worker.ready()
        yield site
    execute(servers.database_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def own(tmp_path, broker_url, database_url):
    """A namespace and a database in which nothing runs yet."""
    with Deployment(tmp_path, broker_url, database_url) as deployment:
        yield deployment


@pytest.fixture
def bare(tmp_path):
    """No URL is set."""
    with Deployment(tmp_path) as deployment:
        yield deployment
