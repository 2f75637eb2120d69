"""A service's own tools leave sagaflow's tables alone, and its own tables stay its own."""

import asyncio

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, make_url

from sagaflow.alembic import include_name
from sagaflow.sqlalchemy import create_tables
from sagaflow.store.sql.schema import migrations
from sagaflow.store.sql.statements import statement
from tests.adapters.services import only
from tests.site import A, Shop, saga


def proposed(engine, **options):
    """The tables that autogenerate would drop, for a service that has no models."""
    with engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())
    return {change[1].fullname for change in changes if change[0] == "remove_table"}


def engine_for(site, url):
    url = make_url(url)
    engine = create_engine(url.set(drivername={"mysql": "mysql+pymysql"}.get(url.drivername, "postgresql+psycopg")))
    site.stack.callback(engine.dispose)
    return engine


@only("session")
async def test_migration_makes_the_tables_and_autogenerate_passes_over_them(service, site):
    engine = engine_for(site, service.url)
    for _ in range(2):
        with engine.begin() as connection:
            create_tables(connection)
            connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS later (n integer)")
    await service.query("DROP TABLE later")
    engine.dispose()
    options = {"include_schemas": service.vendor == "postgresql"}
    assert proposed(engine, **options) == {"effects"}
    options["autogenerate_plugins"] = ["alembic.autogenerate.*", "~alembic.autogenerate.sagaflow"]
    assert proposed(engine, **options) > {"effects"}
    assert proposed(engine, **options, include_name=include_name) == {"effects"}
    await site.run(order := saga(steps=[A]))
    await site.work(service.shop(), prepare=lambda environment: setattr(environment, "migrate", False))
    assert (await site.finish(order)).status == "completed"


async def test_user_named_sagaflow_does_not_see_its_tables(site):
    await site.run(saga(), Shop())
    await site.sql("CREATE TABLE outbox (mine text)")
    engine = engine_for(site, site.settings.database_url)
    assert await asyncio.to_thread(proposed, engine) == {"effects", "outbox"}
    assert await site.sql("SELECT mine FROM public.outbox") == []


THEIRS = """
CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE pair AS (n int); CREATE SEQUENCE tickets; CREATE EXTENSION citext;
CREATE TABLE plans (id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, mood mood); CREATE INDEX ON plans (mood);
CREATE VIEW glad AS SELECT * FROM plans; CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql AS 'SELECT 2 * $1';
INSERT INTO plans (mood) VALUES ('glad');
"""


@pytest.mark.parametrize("is_blocked", [False, True], ids=["moved", "name taken"])
async def test_what_that_user_had_made_among_them_stays_in_view(site, is_blocked):
    await site.sql(migrations("postgres")[0] + statement("postgres", "add_version").format(1))
    theirs = THEIRS.replace("plans", "orders") if is_blocked else THEIRS
    await site.sql(theirs)
    await site.sql("CREATE TABLE public.orders (other text)")
    await site.run(saga())
    query = (
        "SELECT twice(id), 'glad'::mood::text, "
        "nextval('tickets'), 'A'::citext = 'a', (SELECT count(*) FROM {}) FROM glad"
    )
    assert [tuple(row) for row in await site.sql(query.format("orders" if is_blocked else "plans"))] == [
        (2, "glad", 1, True, 1)
    ]
    await site.run(Shop())
    schemas = await site.sql("SELECT current_schema(), schemaname FROM pg_tables WHERE tablename = 'effects'")
    assert schemas == [("sagaflow" if is_blocked else "public",) * 2]


async def test_setup_makes_no_second_table_after_a_restore_has_lost_the_users_path(site):
    await site.run(saga(), Shop())
    await site.sql(f"ALTER ROLE sagaflow IN DATABASE {make_url(site.settings.database_url).database} RESET ALL")
    await site.run(Shop())
    assert await site.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'effects'") == [("public",)]


async def test_development_servers_have_the_public_path_before_any_migration(servers):
    connection = await asyncpg.connect(servers.database_url)
    try:
        assert await connection.fetchval("SHOW search_path") == "public"
    finally:
        await connection.close()
