"""`ctx.tx` as the user's own session, async and plain."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from chaos.proxy import Proxy
from sagaflow import App, ConfigurationError, DefinitionError, Failed, Participant, Retry, Step
from sagaflow.sqlalchemy import sqlalchemy
from sagaflow.testing import Harness
from tests.conftest import empty_database
from tests.site import A, B, Order, Receipt, create_effects, saga

drivers = pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effects"
    seq: Mapped[int] = mapped_column(primary_key=True)
    run: Mapped[str]
    what: Mapped[str]


def shop_on(sessions, **hooks):
    """Each handler adds a row through the ORM, and then calls its hook with a plain Session."""
    shop = Participant("shop", db=sqlalchemy(sessions), setup=create_effects)
    shop.calls = []

    def handler(what):
        def work(session, ctx):
            shop.calls.append(what)
            session.add(Effect(run=ctx.run_id, what=what))
            hooks.get(what, lambda session: None)(session)
            return Receipt(n=1)

        def plain(cmd, *rest):
            assert isinstance(rest[-1].tx, Session)
            return work(rest[-1].tx, rest[-1])

        async def awaited(cmd, *rest):
            assert isinstance(rest[-1].tx, AsyncSession)
            return await rest[-1].tx.run_sync(work, rest[-1])

        return awaited if shop.db.is_async else plain

    for step, what in ((A, "a"), (B, "b")):
        shop.action(step, transactional=True)(handler(what))
        shop.compensation(step, transactional=True)(handler(f"-{what}"))
    return shop


def refuse(session):
    session.flush()
    raise Failed("no")


def try_something(session):
    with suppress(exc.DBAPIError), session.begin_nested():
        session.execute(text("SELECT 1/0"))
    with session.begin_nested():
        session.execute(text("SELECT 1"))


@drivers
async def test_work_commits_with_its_record_and_a_failure_rolls_it_back(site, sessions_for, driver):
    order = saga(steps=[A, B])
    await site.run(order, shop_on(sessions_for(driver), a=try_something, b=refuse))
    runs = await asyncio.gather(*(site.finish(order) for _ in range(20)))
    assert {run.status for run in runs} == {"compensated"}
    assert sorted(await site.effects()) == ["-a"] * 20 + ["a"] * 20


def swallow(session):
    with suppress(exc.DBAPIError):
        session.execute(text("SELECT 1/0"))


@drivers
@pytest.mark.parametrize(
    ("mistake", "reason", "message"),
    [
        (Session.commit, "error", "must not commit ctx.tx"),
        (lambda session: session.execute(text("COMMIT")), "error", "must not commit ctx.tx"),
        (swallow, "error", "aborted"),
        (Session.rollback, "unknown", "rolled back ctx.tx itself"),
    ],
    ids=["commit", "COMMIT", "swallow", "rollback"],
)
async def test_handler_that_spoils_its_session_has_no_effect(site, sessions_for, driver, mistake, reason, message):
    order = saga(steps=[A], retry=Retry(attempts=1))
    await site.run(order, shop_on(sessions_for(driver), a=mistake))
    run = await site.finish(order)
    assert (run.reason, await site.effects()) == (reason, []) and message in run.failure.message


@drivers
@pytest.mark.parametrize("moment", [b"INSERT INTO effects", b"COMMIT"])
async def test_lost_connection_uses_no_attempt_and_repeats_no_effect(site, sessions_for, driver, moment):
    order = saga(steps=[A], retry=Retry(attempts=1))
    async with Proxy(site.settings.database_url) as proxy:
        await site.run(order, shop_on(sessions_for(driver, proxy.url), a=Session.flush))
        proxy.cut_after = moment
        assert ((await site.finish(order)).status, proxy.cut_after, await site.effects()) == ("completed", None, ["a"])


@pytest.fixture
def other_url(servers):
    with empty_database(servers.database_url) as url:
        yield url


async def test_harness_runs_it_on_its_own_database_and_any_other_is_refused(site, sessions_for, other_url):
    order = saga(steps=[A, B])
    app = App(sagas=[order], participants=[shop_on(sessions_for("psycopg"), b=refuse)])
    for options in ({}, {"database_url": site.settings.database_url}):
        async with Harness(app, **options) as h:
            await h.start(order, Order())
            assert h.trace == ["shop.a", "undo shop.a"]
    with pytest.raises(ConfigurationError, match="the worker's"):
        async with Harness(app, database_url=other_url):
            pass


async def test_handler_of_the_wrong_kind_for_its_sessions_is_refused(sessions_for):
    async def awaited(cmd, ctx):
        pass

    for driver, handler, text_ in (
        ("psycopg", awaited, "would block"),
        ("asyncpg", lambda cmd, ctx: None, "plain def"),
    ):
        with pytest.raises(DefinitionError, match=text_):
            Participant("shop", db=sqlalchemy(sessions_for(driver))).action(Step("shop.x", int), transactional=True)(
                handler
            )
