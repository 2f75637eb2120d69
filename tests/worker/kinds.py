"""One piece of a test's code, run as each kind of transactional handler."""

from contextlib import asynccontextmanager

from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from sagaflow import Participant, Retry, Saga, Step
from sagaflow.sqlalchemy import sqlalchemy

KINDS = ("asyncpg", "batch", "async_session", "session")
STEPS = {kind: Step(f"{kind}.run", list[str], str | None, keep="it is the only step") for kind in KINDS}
SAGAS = {kind: Saga(kind, list[str], retry=Retry(attempts=1)).step(step) for kind, step in STEPS.items()}


async def outcome(site, kind, *statements):
    """What the handler returned, or else the run's status and the message of its failure."""
    run = await site.finish(SAGAS[kind], list(statements))
    return run[STEPS[kind]] if run.status == "completed" else f"{run.status}: {run.failure.message}"


def sessions(site, kind, **options):
    """With one connection, so that each call of a handler gets what the last one left."""
    url, options = make_url(site.settings.database_url), {"pool_size": 1, "max_overflow": 0, **options}
    if kind == "session":
        site.stack.callback((engine := create_engine(url.set(drivername="postgresql+psycopg"), **options)).dispose)
        return sessionmaker(engine)
    engine = create_async_engine(url.set(drivername="postgresql+asyncpg"), **options)
    site.stack.push_async_callback(engine.dispose)
    return async_sessionmaker(engine)


def runner(site, kind, make=None, **options):
    """A participant whose handler runs the statements that it is sent, and returns the last one's value as text."""
    db = sqlalchemy(make or sessions(site, kind)) if "session" in kind else None
    participant = Participant(kind, db=db)
    participant.calls = []

    def in_session(session, statements):
        participant.calls.append(statements)
        results = [session.execute(text(statement)) for statement in statements]
        return str(results[-1].scalar()) if results[-1].returns_rows else None

    async def on_connection(statements, ctx):
        participant.calls.append(statements)
        return str([await ctx.tx.fetchval(statement) for statement in statements][-1])

    async def in_batch(commands, ctx):
        return [await on_connection(statements, ctx) for statements in commands]

    async def in_async_session(statements, ctx):
        return await ctx.tx.run_sync(in_session, statements)

    if kind == "batch":
        participant.batch(STEPS[kind], **options)(in_batch)
    else:
        handlers = {"asyncpg": on_connection, "async_session": in_async_session}
        handler = handlers.get(kind, lambda statements, ctx: in_session(ctx.tx, statements))
        participant.action(STEPS[kind], transactional=True, **options)(handler)
    return participant


@asynccontextmanager
async def role(site):
    """A role with no rights on sagaflow's tables. Roles belong to the server, so it is dropped again."""
    name = site.settings.namespace
    await site.sql(f"CREATE ROLE {name}")
    try:
        yield name
    finally:
        await site.sql(f"DROP OWNED BY {name}; DROP ROLE {name}")
