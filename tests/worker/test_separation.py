"""Nothing passes from one call of a handler to the next, or into sagaflow's own statements."""

import asyncio
from contextvars import ContextVar

import pytest
import structlog
from sqlalchemy import event, text

from sagaflow import App, Participant, Saga, Step
from sagaflow.sqlalchemy import sqlalchemy
from sagaflow.testing import Harness
from tests.worker.kinds import KINDS, SAGAS, STEPS, outcome, role, runner, sessions

TENANT = ContextVar("tenant", default=None)
LOOK = """SELECT concat_ws(' ', current_user, session_user, current_setting('search_path'),
    nullif(current_setting('app.tenant', true), ''), current_setting('transaction_read_only'), to_regclass('scratch'),
    (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_cursors WHERE name = 'kept'),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND pid = pg_backend_pid()))"""


def changes(tenant):
    return [
        "CREATE TEMP TABLE scratch (n int)",
        "SELECT pg_advisory_lock(7)",
        "LISTEN news",
        "DECLARE kept CURSOR WITH HOLD FOR SELECT 1",
        "SET search_path = ''",
        "SELECT set_config('app.tenant', 'acme', false)",
        "SET default_transaction_read_only = on",
        f"SET ROLE {tenant}",
    ]


async def check_that_nothing_is_left(site, kind, tenant):
    before = await outcome(site, kind, LOOK)
    for statements in (changes(tenant), changes(tenant)[2:], [f"SET SESSION AUTHORIZATION {tenant}"]):
        assert await outcome(site, kind, *statements, "SELECT 1") == "1", kind
        assert await outcome(site, kind, LOOK) == before, kind
    assert "division by zero" in await outcome(site, kind, *changes(tenant), "SELECT 1/0")
    assert await outcome(site, kind, LOOK) == before, kind


async def test_handler_leaves_nothing_on_its_connection(site):
    await site.run(*SAGAS.values(), *(runner(site, kind) for kind in KINDS), connections=1)
    async with role(site) as tenant:
        for kind in KINDS:
            await check_that_nothing_is_left(site, kind, tenant)
            assert await outcome(site, kind, "SET TRANSACTION READ ONLY", "SELECT 1") == "1"
            ended = await outcome(site, kind, "CREATE TABLE lost ()", "SET TRANSACTION READ ONLY")
            assert "Leave it writable" in ended


async def test_deferred_triggers_see_the_role_and_settings_of_a_tenant(site):
    await site.run(*SAGAS.values(), *(runner(site, kind) for kind in KINDS))
    async with role(site) as tenant:
        await site.sql(
            f"""CREATE TABLE public.notes (n int); CREATE TABLE public.seen (who text);
            GRANT ALL ON notes, seen TO {tenant};
            CREATE FUNCTION public.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen VALUES (current_user || current_setting('app.tenant')); RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER t AFTER INSERT ON notes INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see()"""
        )
        work = [f"SET LOCAL ROLE {tenant}", "SET LOCAL app.tenant = '!'", "INSERT INTO notes VALUES (1) RETURNING n"]
        assert await asyncio.gather(*(outcome(site, kind, *work) for kind in KINDS * 3)) == ["1"] * 12
        assert [who for (who,) in await site.sql("SELECT * FROM seen")] == [f"{tenant}!"] * 12


async def test_engine_keeps_what_its_listeners_set_up_and_they_see_the_handlers_role(site):
    make, seen = sessions(site, "session"), []

    @event.listens_for(make.kw["bind"], "connect")
    def set_up(connection, entry):
        connection.execute("SET app.tenant = 'everyone'")
        connection.commit()

    @event.listens_for(make, "before_commit")
    def look(session):
        seen.append(session.scalar(text("SELECT current_user")))

    await site.run(SAGAS["session"], runner(site, "session", make))
    async with role(site) as tenant:
        await check_that_nothing_is_left(site, "session", tenant)
        local = [f"SET LOCAL ROLE {tenant}", "SELECT set_config('app.tenant', 'acme', true)", "SELECT pg_backend_pid()"]
        assert await outcome(site, "session", *local) == await outcome(site, "session", *local)
        assert seen[-1] == tenant and " everyone " in await outcome(site, "session", LOOK)


async def test_context_variables_last_for_one_call_and_its_commit(site):
    found, at_commit, make = [], [], sessions(site, "session")
    event.listen(make, "before_commit", lambda session: at_commit.append(TENANT.get()))
    batch, orm = Participant("batch"), Participant("session", db=sqlalchemy(make))
    orm.action(STEPS["session"], transactional=True)(lambda statements, ctx: None)

    @batch.batch(STEPS["batch"], size=1)
    async def work(commands, ctx):
        await asyncio.sleep(0.02)  # The next batch is then waiting, and runs in the same task.
        return [None]

    async def middleware(cmd, ctx, call_next):
        found.append((TENANT.get(), structlog.contextvars.get_contextvars()))
        TENANT.set("acme")
        structlog.contextvars.bind_contextvars(tenant="acme")
        return await call_next()

    await site.run(SAGAS["batch"], SAGAS["session"], batch, orm, middleware=middleware)
    await asyncio.gather(*(outcome(site, kind, "") for kind in ("batch", "session") * 4))
    assert (found, at_commit) == ([(None, {})] * 8, ["acme"] * 4)


@pytest.mark.parametrize("change", ["CREATE TEMP TABLE scratch (n int)", "PRAGMA query_only = ON"])
async def test_handler_leaves_nothing_on_sqlite(change):
    step, shop = Step("shop.change", int, keep="it is harmless"), Participant("shop")
    order = Saga("order", int).step(step)

    @shop.action(step, transactional=True)
    async def work(n, ctx):
        await ctx.tx.execute(change)

    async with Harness(App(sagas=[order], participants=[shop])) as h:
        assert [(await (await h.start(order, n)).wait()).status for n in range(2)] == ["completed"] * 2
