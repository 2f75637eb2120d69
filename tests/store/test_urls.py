"""Database URLs as providers and other libraries print them."""

from urllib.parse import urlsplit

import pytest

from chaos.proxy import Proxy
from sagaflow import ConfigurationError, Unavailable
from sagaflow.settings import Settings
from sagaflow.store.postgres.database import Postgres


async def show(url, setting="application_name"):
    """A setting as a handler sees it."""
    database = Postgres(Settings.load(database_url=url).database())
    try:
        await database.open()
        async with database.transaction() as transaction:
            return await transaction.connection.fetchval(f"SHOW {setting}")
    finally:
        await database.close()


async def test_options_for_a_client_work_and_settings_reach_the_server(database_url):
    options = (
        "connect_timeout=20&keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5"
        "&tcp_user_timeout=30000&pgbouncer=true&connection_limit=1&supa=base-pooler.x&ssl=false&channel_binding=prefer"
        "&gssencmode=disable&prepared_statement_cache_size=0&target_session_attrs=read-write&application_name=shop"
    )
    assert await show(f"{database_url}?{options}") == "shop"
    assert await show(f"{database_url}?options=-c%20work_mem%3D5MB", "work_mem") == "5MB"


@pytest.mark.parametrize("option", ["ssl=require", "ssl=true", "sslrootcert=system", "channel_binding=require"])
async def test_url_that_asks_for_tls_never_connects_without_it(servers, option):
    with pytest.raises(Unavailable, match="rejected SSL"):
        await show(f"{servers.database_url}?{option}")


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("sslmode", "'sslmode'"),
        ("sslmode=secret", "'sslmode'"),
        ("sslmod=require", "'sslmod'"),
        ("ssl=require&sslmode=disable", "'ssl'"),
        ("sslmode=require&sslrootcert=system", "'sslrootcert'"),
        ("sslmode=require&sslrootcert=/no/secret.pem", "'sslrootcert'"),
        ("sslmode=disable&channel_binding=require", "'channel_binding'"),
        ("connect_timeout=secret", "'connect_timeout'"),
        ("target_session_attrs=standby", "'target_session_attrs'"),
        ("require_auth=scram-sha-256", "'require_auth'"),
        ("port=secret", "'port'"),
        ("no_such_thing=secret", "'no_such_thing'"),
        ("work_mem=secret", "'work_mem'"),
        ("options=-c%20secret%3D1", "'options'"),
        ("password=top&secret", "Option 2"),
        ("password=top&secret=1", "Option 2"),
        ("password=top#secret&sslmode=require", "%23"),
    ],
)
async def test_option_that_cannot_be_honoured_is_named_and_no_value_is_shown(servers, query, named):
    with pytest.raises(ConfigurationError, match=named) as caught:
        await show(f"{servers.database_url}?{query}")
    assert "secret" not in str(caught.value) and urlsplit(servers.database_url).password not in str(caught.value)


async def test_silent_first_host_is_passed_over(database_url):
    live = urlsplit(database_url)
    async with Proxy(database_url) as proxy:
        proxy.freeze()
        both = f"{urlsplit(proxy.url).netloc},{live.hostname}:{live.port}"
        assert await show(live._replace(netloc=both, query="connect_timeout=2").geturl()) == "sagaflow"


async def test_hosts_may_be_given_as_options(database_url):
    live = urlsplit(database_url)
    start = f"postgresql+psycopg://{live.username}:{live.password}@{live.path}"
    async with Proxy(database_url) as proxy:
        proxy.refusing, dead = True, urlsplit(proxy.url)
        for query in (
            f"host={live.hostname}:{live.port}&host={dead.hostname}:{dead.port}",
            f"host={dead.hostname},{live.hostname}&port={dead.port},{live.port}",
        ):
            assert await show(f"{start}?{query}") == "sagaflow"
