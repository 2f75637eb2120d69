"""Sends an operator's action through the broker, and polls the database for its result."""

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
    """The run's state after the action."""
    answer: HistoryLine | None
    """The participant's reply, if the action sent it a settle request and it replied in time."""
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
    input: Json = None,
    why: str | None = None,
    by: str | None = None,
    timeout: float = ANSWER_TIMEOUT,
    wait: float = 0,
) -> Repair:
    """Apply an action to a run, and return the result.

    Raises `Refused` if the action does not apply. A cancel that comes too late does not raise, and is reported in
    `Repair.refusal` instead.

    `stop` is the number of the stop that the operator saw, and defaults to the run's current stop. `timeout` is the
    seconds to wait for the orchestrator. `wait` is the seconds to wait for the participant's reply, which a settle
    or a cancel may need.
    """
    before = await load_run(store, id)
    if stop is None and verb is not Verb.SIGNAL and before.run.head.status is Status.STOPPED:
        stop = before.run.head.stops
    handle: Handle[Json] = client.handle(before.run.origin.saga, id)
    await handle.act(verb, stop=stop, step=step, done=done, result=result, input=input, why=why, by=by, timeout=timeout)
    deadline = time.monotonic() + wait
    while True:
        stored = await load_run(store, id)
        run = detail(stored, await store.now())
        answer = _answer(run.history[len(before.history) :])
        if answer or not _expects_reply(verb, stored) or time.monotonic() >= deadline:
            refused = verb is Verb.CANCEL and run.cancel is Cancel.REFUSED
            error = f'Run "{id}" cannot be cancelled, because {refusal(stored.run)}.' if refused else None
            return Repair(run=run, answer=answer, refusal=error)
        await asyncio.sleep(POLL)


def _expects_reply(verb: Verb, stored: Stored) -> bool:
    run = stored.run
    return verb is Verb.SETTLE or (verb is Verb.CANCEL and has_pending_cancel(run) and bool(run.head.flights))


def _answer(events: list[HistoryLine]) -> HistoryLine | None:
    asked = False
    for event in events:
        asked = asked or event.event == "settling"
        if asked and event.event in _ENDINGS:
            return event
    return None
