"""Writes audit records for actions that do not belong to a single run's history, such as a bulk retry."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from sagaflow.core.protocol.limits import clip
from sagaflow.ops.console import Console
from sagaflow.process.environment import fresh_id
from sagaflow.store.admin import Audit


@asynccontextmanager
async def audited(
    console: Console, what: str, by: str, why: str | None, outcome: Callable[[], str]
) -> AsyncIterator[str]:
    """Record an action in the audit trail, and yield the record's id.

    The record is written before the action starts, so that an interrupted action is recorded too. The outcome is
    added afterwards.
    """
    now = await console.runs.now()
    entry = Audit(fresh_id()[-12:], now, _text(by), _text(what), why and _text(why), None)
    await console.admin.audit(entry)
    ending = "cut short: "
    try:
        yield entry.id
        ending = ""
    finally:
        await console.admin.audit(entry._replace(outcome=ending + outcome()))


def _text(text: str) -> str:
    return clip(text).replace("\0", "\\0")
