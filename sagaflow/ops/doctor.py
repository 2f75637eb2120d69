"""Checking a deployment from outside, with the fix for each fault."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass

from sagaflow.core.definition.app import App
from sagaflow.core.protocol.errors import SagaflowError, Unavailable
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.ops import recovery
from sagaflow.ops.console import Console
from sagaflow.ops.deploy_check import check_deploy
from sagaflow.ops.queues import queue_health, removal_command
from sagaflow.ops.runs import counted
from sagaflow.ops.unused_queues import find_unused
from sagaflow.process.backends import database_for_reading, transport_for_client
from sagaflow.process.eras import INBOX_PROBLEM
from sagaflow.process.queues import all_queues, subscription_route
from sagaflow.settings import Settings, address
from sagaflow.store.database import Database, ServerSettings
from sagaflow.store.eras import Cause
from sagaflow.store.sqlite.database import Sqlite
from sagaflow.transport.contract import Transport
from sagaflow.transport.rabbitmq.broker import RabbitMQ
from sagaflow.transport.topology import Topology

ALARM_AFTER = 3.0
INBOX_FAULT_FOR = 86400.0
"""Nothing shows when a person has dealt with the restore of an inbox, so it counts as a fault for this long."""


@dataclass
class Finding:
    check: str
    ok: bool
    text: str
    """For a fault: what is wrong, and what to do."""


async def examine(settings: Settings, app: App | None = None) -> AsyncIterator[Finding]:
    """Checks that rest on a server that has failed are left out."""
    async with AsyncExitStack() as stack:
        database: Database | None
        try:
            stack.push_async_callback((database := database_for_reading(settings)).close)
            await database.open(migrate=False)
            yield Finding("schema", True, "sagaflow's tables are up to date")
            server = await database.server_settings()
            for finding in _postgres(server) if server else ():
                yield finding
        except SagaflowError as error:
            database = None
            yield Finding("database", False, str(error))
        try:
            for url in settings.brokers() if not isinstance(database, Sqlite) else ():
                yield await _node(url, Topology(settings.namespace))
            stack.push_async_callback((transport := transport_for_client(settings)).close)
            await transport.open()
            yield (alarms := await _alarms(transport, Topology(settings.namespace)))
            if alarms.ok and (limit := await _size_limit(transport, Topology(settings.namespace))):
                yield limit
            if database:
                console = Console(settings, database, transport)
                for finding in await _history(console) if server else ():
                    yield finding
                async for finding in _deployment(console, app, may_declare=alarms.ok):
                    yield finding
        except SagaflowError as error:
            yield Finding("broker", False, str(error))


def _finding(check: str, ok: bool, fine: str, fault: str) -> Finding:
    return Finding(check, ok, fine if ok else fault)


def _postgres(server: ServerSettings) -> list[Finding]:
    version, number, fsync, commit, encoding, is_standby, clock = server
    skew = abs(clock - time.time())
    return [
        _finding(
            "database",
            number >= 150000,
            f"PostgreSQL {version}",
            f"PostgreSQL {version} is too old. Upgrade to 15 or later.",
        ),
        _finding(
            "primary",
            not is_standby,
            "it accepts writes",
            "It is a standby. Point SAGAFLOW_DATABASE_URL at the primary.",
        ),
        _finding(
            "durability",
            "off" not in (fsync, commit),
            "commits are flushed to disk",
            f"fsync is {fsync} and synchronous_commit is {commit}, so a crash can undo a step that was reported done. "
            "Turn both on.",
        ),
        _finding(
            "encoding",
            encoding in ("UTF8", "SQL_ASCII"),
            f"it stores {encoding}",
            f"It stores {encoding}, so some runs' text cannot be saved. Use a database with ENCODING 'UTF8'.",
        ),
        _finding(
            "clock",
            skew < 2,
            "it agrees with this machine's",
            f"It is {skew:.0f} s from this machine's. Run NTP on both.",
        ),
    ]


async def _history(console: Console) -> list[Finding]:
    """Whether the database has gone back in time, and what is left to do about that."""
    incidents, stopped = await recovery.incidents(console), await recovery.affected(console.runs)
    faults = [one.problem for one in incidents if one.problem]
    if stopped:
        runs = counted(len(stopped), "run")
        faults.append(f"It has gone back in time, which has stopped {runs}. Run `sagaflow recover`.")
    since = await console.runs.now() - INBOX_FAULT_FOR
    for one in incidents:
        is_recent = one.noticed_at is None or one.noticed_at.timestamp() > since
        if one.is_inbox and one.cause in (Cause.RESTORE, Cause.LOST_COMMITS) and is_recent:
            faults.append(f'"{one.subject}" has gone back to {one.whole_until:%Y-%m-%d %H:%M:%S %Z}. {INBOX_PROBLEM}')
    last = max(incidents, key=lambda one: one.whole_until, default=None)
    fine = f"no run is behind after the {last.cause} of {last.whole_until:%Y-%m-%d}" if last else "no loss is known"
    return [Finding("history", False, fault) for fault in faults] or [Finding("history", True, fine)]


async def _node(url: str, topology: Topology) -> Finding:
    node = RabbitMQ([url], topology.dead, "sagaflow doctor")
    try:
        version = await node.version()
    except SagaflowError as error:
        return Finding("broker", False, str(error))
    finally:
        await node.close()
    is_new = [int(part) for part in version.split(".")[:2] if part.isdigit()] >= [3, 13]
    what = f"RabbitMQ {version} at {address(url)}"
    return _finding("broker", is_new, what, f"{what} is too old. Upgrade to 3.13 or later.")


async def _alarms(transport: Transport, topology: Topology) -> Finding:
    """A broker under an alarm stops reading from a connection once that has published."""
    try:
        async with asyncio.timeout(ALARM_AFTER):
            for _ in range(2):
                await transport.publish(topology.answers("doctor"), b"{}")
    except TimeoutError:
        fix = "Free memory or disk on its nodes: `rabbitmq-diagnostics alarms` says which."
        return Finding("alarms", False, f"The broker is not taking messages, so it has a memory or disk alarm. {fix}")
    return Finding("alarms", True, "the broker is taking messages")


async def _size_limit(transport: Transport, topology: Topology) -> Finding | None:
    """AMQP does not tell the limit, so send the largest message to an address that nobody has."""
    try:
        await transport.publish(topology.answers("doctor"), bytes(MAX_MESSAGE))
    except Unavailable as error:
        size = f"{MAX_MESSAGE >> 20} MiB"
        fix = f"A run that needs one would wait for ever. Set the broker's max_message_size to {size} or more."
        return Finding("message size", False, f"A message of {size} was not taken. {error} {fix}")
    return None


def _not_allowed(queues: str) -> str:
    return (
        f"This broker user may not look at queue {queues}, so figures and alerts are missing. Import `sagaflow "
        "permissions` again, and use the operator's or the orchestrator's URL. RabbitMQ 4.2.6 and 4.3.0 let only the "
        "operator look: upgrade from those."
    )


async def _deployment(console: Console, app: App | None, *, may_declare: bool) -> AsyncIterator[Finding]:
    faults, specs = [], all_queues(app, console.topology) if app else []
    for spec in specs:
        route = spec.routes[0]
        if await console.transport.depth(route.queue) is None:
            who = f'the worker for "{spec.owner}"' if spec.owner else "the orchestrator"
            faults.append(f"Queue {route.queue} is missing. Start {who}, or import `sagaflow permissions`.")
        elif may_declare:
            try:
                await console.transport.declare(route)
            except SagaflowError as error:
                faults.append(f"{error} Empty and delete queue {route.queue}, so that it is made as sagaflow needs it.")
    health = await queue_health(console, count_dead=False)
    unused = {one.queue: one for one in await find_unused(console, app)} if app else {}
    faults += [queue.warning for queue in health.queues if queue.warning and queue.queue not in unused]
    if hidden := [queue.queue for queue in health.queues if queue.consumers is None]:
        faults.append(_not_allowed(hidden[0] + (f" and {len(hidden) - 1} more" if hidden[1:] else "")))
    existing, own = {queue.queue for queue in health.queues}, {spec.routes[0].queue for spec in specs}
    for row in await console.admin.queues():
        if subscription_route(row, console.topology) and row.name not in existing | own | unused.keys():
            faults.append(
                f"Queue {row.name} is on record but missing, so its events are being lost. "
                "Restart a process on this database, or import `sagaflow permissions`."
            )
    for fault in faults:
        yield Finding("queues", False, fault)
    for one in unused.values():
        if one.queue in existing or one.unfinished:
            text = f"Queue {one.queue} is unused: the app no longer has it. It holds {one.contents}."
            yield Finding("queues", one.is_empty, f"{text} Remove it with `{removal_command(one.queue)}`.")
    if not faults and all(one.is_empty for one in unused.values()):
        yield Finding("queues", True, f"{len(health.queues)} known, and none has work that nobody consumes")
    if health.dead_letters is None:
        yield Finding("dead letters", False, _not_allowed(console.topology.dead.queue))
    else:
        some = f"The queue holds {health.dead_letters:,}. See `sagaflow dead-letters`."
        yield _finding("dead letters", not health.dead_letters, "there are none", some)
    if app:
        app.check()
        problems = [problem for version in await check_deploy(console.runs, app) for problem in version.problems]
        yield _finding("versions", not problems, "the app can finish every live run", " ".join(problems))
