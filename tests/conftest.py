"""Real servers for the tests. They start when a test first asks for them, and are never skipped."""

import asyncio
import os
import secrets
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import asyncpg
import hypothesis
import pytest

from sagaflow.servers import Servers
from sagaflow.servers.cache import POSTGRES, RABBITMQ
from tests import mariadb
from tests.site_fixtures import mode, no_resends, pytest_generate_tests, quick_resends, short_leases, site, urls

__all__ = ["mode", "no_resends", "pytest_generate_tests", "quick_resends", "short_leases", "site", "urls"]

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


class Urls(NamedTuple):
    broker_url: str
    database_url: str


@pytest.fixture(scope="session")
def servers():
    """The servers that tests share, and so must not stop."""
    given = [os.environ.get(f"SAGAFLOW_TEST_{name}_URL") for name in ("BROKER", "DATABASE")]
    if all(given):
        yield Urls(*given)
    else:
        with containers() if docker_answers() else Servers() as started:
            yield Urls(started.broker_url, started.database_url)


@pytest.fixture(scope="session")
def own_servers():
    """A second pair, for tests that stop or kill a server. Such a test starts it again before it ends."""
    with Servers() as started:
        yield started


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory):
    """Only slow tests may use it, since `make test` does not install MariaDB."""
    with mariadb.mariadb(tmp_path_factory.mktemp("maria")) as url:
        yield url


@pytest.fixture
def mariadb_url(mariadb_server):
    return mariadb.empty_database(mariadb_server)


@pytest.fixture
def broker_url(servers):
    return servers.broker_url


@pytest.fixture
def database_url(servers):
    """An empty database for this test alone."""
    with empty_database(servers.database_url) as url:
        yield url


@contextmanager
def empty_database(server_url):
    name = f"test_{secrets.token_hex(6)}"
    execute(server_url, f"CREATE DATABASE {name}")
    execute(server_url, f'ALTER DATABASE {name} SET search_path = "$user", public')  # As on a stock server.
    yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def namespace():
    return f"t{secrets.token_hex(5)}"


def execute(url, statement):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    # With a factory, the runner leaves pytest-asyncio's current loop in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(run())


def docker_answers():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def containers():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    def container(image, port, ready, **env):
        described = DockerContainer(image).with_envs(**env)
        described.ports[str(port)] = ("127.0.0.1", None)  # with_bind_ports cannot name an interface.
        return described.waiting_for(LogMessageWaitStrategy(ready))

    password = secrets.token_hex(16)
    broker = container(
        f"rabbitmq:{RABBITMQ.version()}",
        5672,
        "Server startup complete",
        RABBITMQ_DEFAULT_USER="sagaflow",
        RABBITMQ_DEFAULT_PASS=password,
    )
    database = container(
        f"postgres:{POSTGRES.version()}",
        5432,
        # The image first runs a temporary server, which is ready too but has no TCP listener.
        r"listening on IPv4[\s\S]*ready to accept connections",
        POSTGRES_USER="sagaflow",
        POSTGRES_PASSWORD=password,
    ).with_command("postgres -c max_connections=300")
    with broker, database:
        yield Urls(
            f"amqp://sagaflow:{password}@127.0.0.1:{broker.get_exposed_port(5672)}/",
            f"postgresql://sagaflow:{password}@127.0.0.1:{database.get_exposed_port(5432)}/postgres",
        )
