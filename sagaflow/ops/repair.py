"""A person's actions: sent through the broker, and followed in the database."""

import asyncio
import time
from dataclasses import dataclass

from sagaflow.client.client import Client
from sagaflow.client.handle import ANSWER_TIMEOUT, Handle
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.status import IN_DOUBT, NOT_DONE, Cancel, Outcome, Status
from sagaflow.ops.advice import has_pending_cancel, refusal
from sagaflow.ops.detail import Detail, HistoryLine, detail
from sagaflow.ops.runs import load_run
from sagaflow.store.runs import RunStore, Stored

POLL = 0.05

_ENDINGS = {Outcome.DONE, *NOT_DONE, *IN_DOUBT}


@dataclass(kw_only=True)
class Repair:
    run: Detail
    """As it stands afterwards."""
    answer: HistoryLine | None
    """What the participant said, if the action asked it and it answered in time."""
    refusal: str | None
    """The error to show, if a cancel was refused."""


async def repair(
    store: RunStore,
    client: Client,
    id: str,
    verb: Verb,
    *,
    stop: int | None = None,
    step: str | None = None,
    done: bool | None = None,
    result: Json = None,
    why: str | None = None,
    by: str | None = None,
    timeout: float = ANSWER_TIMEOUT,
    wait: float = 0,
) -> Repair:
    """Take an action. Raises `Refused`, except for a cancel that comes too late, which is an outcome.

    `stop` is the stop that the decision was made on; by default, the one that the run is at now. `timeout` is for
    the orchestrator's answer, and `wait` for the participant's, which a settle or a cancel may need.
    """
    before = await load_run(store, id)
    if stop is None and verb is not Verb.SIGNAL and before.run.head.status is Status.STOPPED:
        stop = before.run.head.stops
    handle: Handle[Json] = client.handle(before.run.origin.saga, id)
    await handle.act(verb, stop=stop, step=step, done=done, result=result, why=why, by=by, timeout=timeout)
    give_up = time.monotonic() + wait
    while True:
        stored = await load_run(store, id)
        run = detail(stored, time.time())
        answer = _answer(run.history[len(before.history) :])
        if answer or not _asks(verb, stored) or time.monotonic() >= give_up:
            refused = verb is Verb.CANCEL and run.cancel is Cancel.REFUSED
            error = f'Run "{id}" cannot be cancelled, because {refusal(stored.run)}.' if refused else None
            return Repair(run=run, answer=answer, refusal=error)
        await asyncio.sleep(POLL)


def _asks(verb: Verb, stored: Stored) -> bool:
    run = stored.run
    return verb is Verb.SETTLE or (verb is Verb.CANCEL and has_pending_cancel(run) and bool(run.head.flights))


def _answer(events: list[HistoryLine]) -> HistoryLine | None:
    asked = False
    for event in events:
        asked = asked or event.event == "settling"
        if asked and event.event in _ENDINGS:
            return event
    return None
