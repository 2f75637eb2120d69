"""Whatever a handler raises, however it is wrapped, moves the run as docs/guarantees.md says."""

import asyncio
import sqlite3
from datetime import timedelta

import anyio
import asyncpg
import psycopg
import pytest
from sqlalchemy import event, text

from sagaflow import App, Failed, Participant, Retry, Saga, Step, TryAgain, Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.sqlalchemy import sqlalchemy
from sagaflow.testing import Harness
from tests.site import A, Order, saga
from tests.worker.kinds import KINDS, SAGAS, STEPS, outcome, runner, sessions

CHARGE = Step("bank.charge", int, irreversible="it is final")
PAY = Saga("pay", int, retry=Retry(attempts=2, delay=1)).pivot(CHARGE)


class Odd(BaseException):
    pass


class Unreadable(Exception):
    def __str__(self):
        raise SystemExit


class Declined(Failed):
    def __init__(self, card):
        self.card = card


class Later(TryAgain):
    def __init__(self):
        self.after = timedelta(minutes=1)


def group(*parts):
    return BaseExceptionGroup("several", parts)


async def pay(*errors, kind="async"):
    """Each attempt raises the next error, or else the last one again."""
    bank, left = Participant("bank"), list(errors)

    def plain(cents, ctx):
        raise left.pop(0) if len(left) > 1 else left[0]

    async def awaited(cents, ctx):
        plain(cents, ctx)

    async def middleware(cents, ctx, call_next):
        plain(cents, ctx)

    bank.action(CHARGE, transactional=kind == "transactional", fails_on=KeyError)(plain if kind == "plain" else awaited)
    async with Harness(
        App(sagas=[PAY], participants=[bank], middleware=middleware if kind == "middleware" else None)
    ) as h:
        return await (await h.start(PAY, 1)).wait(), h.calls


@pytest.mark.parametrize("kind", ["async", "plain", "transactional", "middleware"])
async def test_exception_of_any_class_uses_its_attempts_and_is_shown(kind):
    kinds = (Odd, KeyboardInterrupt, GeneratorExit, SystemExit, asyncio.CancelledError, StopIteration, Unreadable)
    for error in [one() for one in kinds] + [Unavailable("Unavailable elsewhere"), group(Odd(), Failed())]:
        run, _ = await pay(error, kind=kind)
        assert (run.reason, run.steps[0].attempts) == ("error" if kind == "transactional" else "unknown", 2)
        assert ("Odd" if isinstance(error, BaseExceptionGroup) else type(error).__name__) in run.failure.message


@pytest.mark.parametrize(
    ("errors", "status", "attempts", "shown"),
    [
        ([Declined("visa")], "compensated", 1, "visa"),
        ([group(Failed("no"), group(KeyError("sku")))], "compensated", 1, "no; 'sku'"),
        ([group(Failed("no"), OSError("down"))], "unknown", 2, "Failed: no; OSError: down"),
        ([group(Failed("no"), asyncio.CancelledError())], "unknown", 2, "CancelledError"),
        ([group(TryAgain("busy"))], "error", 2, "busy"),
        ([group(Failed("no"), TryAgain()), Failed("never")], "compensated", 2, "never"),
        ([OSError(), group(Failed("no", certain=True))], "compensated", 2, "no"),
        ([OSError(), group(Failed("no", certain=True), Failed("nor"))], "unknown", 2, "no; nor"),
    ],
)
async def test_group_claims_no_more_than_its_weakest_part(errors, status, attempts, shown):
    run, calls = await pay(*errors)
    assert (run.reason or run.status, len(calls)) == (status, attempts) and shown in run.failure.message


async def test_group_waits_as_long_as_any_part_asks():
    _, (first, second) = await pay(group(TryAgain(after=5), Later(), TryAgain()))
    assert second.at - first.at == timedelta(minutes=1)


def test_description_of_a_group_is_its_parts():
    assert describe(group(OSError("a"), group(KeyError("b"), OSError("a")))) == "OSError: a; KeyError: 'b'"


async def refuse():
    await asyncio.sleep(0.02)  # By now its sibling's statement is on its way.
    raise Failed("declined")


async def test_handler_that_interrupts_its_own_work_ends_with_its_real_error(site):
    async def task_group(query):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(query("SELECT pg_sleep(5)"))
            tasks.create_task(refuse())

    async def anyio_group(query):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(refuse)

    async def gather(query):
        await asyncio.gather(query("SELECT pg_sleep(0.2)"), refuse())

    async def timeout(query):
        await asyncio.wait_for(query("SELECT pg_sleep(5)"), 0.02)

    async def cancel_itself(query):
        asyncio.current_task().cancel()

    ways = {way.__name__: way for way in (task_group, anyio_group, gather, timeout, cancel_itself)}
    plain, orm = Participant("asyncpg"), Participant("async_session", db=sqlalchemy(sessions(site, "async_session")))

    @plain.action(STEPS["asyncpg"], transactional=True)
    async def on_connection(names, ctx):
        await (ways[names[0]](ctx.tx.execute) if names else ctx.tx.close())

    @orm.action(STEPS["async_session"], transactional=True)
    async def in_session(names, ctx):
        await ways[names[0]](lambda query: ctx.tx.execute(text(query)))

    await site.run(SAGAS["asyncpg"], SAGAS["async_session"], plain, orm)
    for kind in ("asyncpg", "async_session"):
        assert [await outcome(site, kind, name) for name in ways] == [
            *["compensated: declined"] * 3,
            "stopped: TimeoutError",
            "stopped: CancelledError",
        ]
    run = await (await site.client.start(SAGAS["asyncpg"], [])).wait(10)
    assert "must not close ctx.tx" in run.failure.message


async def test_fails_on_takes_the_drivers_error_at_a_statement_or_at_the_commit(site):
    await site.sql(
        """CREATE TABLE public.now (n int UNIQUE); CREATE TABLE public.later (n int UNIQUE INITIALLY DEFERRED);
        CREATE TABLE public.odd (n int);
        CREATE FUNCTION public.divide() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM 1 / NEW.n; END $$;
        CREATE CONSTRAINT TRIGGER t AFTER INSERT ON odd INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION divide()"""
    )
    fails_on = (asyncpg.UniqueViolationError, psycopg.errors.UniqueViolation)
    await site.run(*SAGAS.values(), *(runner(site, kind, fails_on=fails_on) for kind in KINDS))
    for kind in KINDS:
        for table in ("now", "later"):
            ended = await outcome(site, kind, f"INSERT INTO {table} VALUES (1), (1)")
            assert ended.startswith("compensated: duplicate key"), kind
        ended = await outcome(site, kind, "INSERT INTO odd VALUES (0)")
        assert ended.startswith("stopped") and "division by zero" in ended


async def test_deferred_constraint_fails_only_its_own_command_of_a_batch(site):
    await site.sql("CREATE TABLE public.later (n int UNIQUE INITIALLY DEFERRED); INSERT INTO later VALUES (3)")
    await site.run(SAGAS["batch"], runner(site, "batch", fails_on=asyncpg.UniqueViolationError))
    ended = await asyncio.gather(*(outcome(site, "batch", f"INSERT INTO later VALUES ({n})") for n in range(8)))
    assert [n for n, one in enumerate(ended) if one.startswith("compensated")] == [3]
    assert len(await site.sql("SELECT * FROM later")) == 8


async def test_deferred_constraint_is_a_failure_on_sqlite():
    async def setup(tx):
        await tx.execute("CREATE TABLE t (n int PRIMARY KEY, up int REFERENCES t DEFERRABLE INITIALLY DEFERRED)")

    bank = Participant("bank", setup=setup)

    @bank.action(CHARGE, transactional=True, fails_on=sqlite3.IntegrityError)
    async def charge(cents, ctx):
        await ctx.tx.execute("INSERT INTO t VALUES (1, 2)")

    async with Harness(App(sagas=[PAY], participants=[bank])) as h:
        assert ((await (await h.start(PAY, 1)).wait()).status, len(h.calls)) == ("compensated", 1)


async def test_what_a_sessions_listener_raises_at_the_commit_is_the_handlers_error(site):
    make, errors = sessions(site, "session"), [Failed("no"), Unavailable("elsewhere"), SystemExit(3)]

    @event.listens_for(make, "before_commit")
    def listener(session):
        raise errors.pop(0)

    await site.run(SAGAS["session"], runner(site, "session", make))
    ended = [await outcome(site, "session", "SELECT 1") for _ in range(3)]
    assert ended == ["compensated: no", "stopped: elsewhere", "stopped: SystemExit: 3"]


async def test_batch_is_cancelled_only_when_its_heartbeats_stop(site, monkeypatch):
    monkeypatch.setattr("sagaflow.core.inbox.leases.ABANDON_AFTER", 0.1)
    shop, order, ended = Participant("shop"), saga(steps=[A], deadline=0.3), asyncio.Event()
    shop.compensation(A)(lambda cmd, result, ctx: None)
    beats = []

    @shop.batch(A)
    async def work(commands, ctx):
        try:
            while len(beats) < 8:
                beats.append(ctx.items[0].heartbeat())
                await asyncio.sleep(0.1)
            await asyncio.Event().wait()
        finally:
            ended.set()

    await site.run(order, shop)
    await site.client.start(order, Order())
    await asyncio.wait_for(ended.wait(), 10)
    assert len(beats) == 8
