"""The handlers of the dashboard's forms. Each action ends in a redirect, so that a reload does not repeat it."""

import asyncio
from dataclasses import replace

from pydantic_core import from_json
from starlette.responses import Response

from sagaflow.core.protocol.errors import InvalidInput, NotFound, Refused
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.status import Status
from sagaflow.dashboard.overview import example_of
from sagaflow.dashboard.search import choice, filter_fields, number, read_filter
from sagaflow.dashboard.visit import Visit
from sagaflow.ops import bulk, dead_letters
from sagaflow.ops.repair import repair
from sagaflow.store.runs import Filter

BULK_WAIT_SECONDS = 3.0
"""Seconds to wait for a bulk retry. The browser is then sent to the audit trail while the retry continues."""


async def act(visit: Visit) -> Response:
    id, form = visit.query.get("id"), await visit.form()
    if not id or not (word := choice(form, "verb", Verb)):
        raise InvalidInput("The request names no run or no action. Use the forms on the run's page.")
    verb, stop = Verb(word), number(form, "stop", 2**31)
    if stop is None and verb not in (Verb.CANCEL, Verb.SIGNAL) and not await _is_damaged(visit, id):
        raise InvalidInput(f"The {verb} does not name the stop that it answers. Use the forms on the run's page.")
    result, store = _json(form.get("result", "null")), (await visit.backend.console()).runs
    async with await visit.backend.client() as client:
        repaired = await repair(
            store,
            client,
            id,
            verb,
            stop=None if stop is None else int(stop),
            step=form.get("step"),
            done={"yes": True, "no": False}.get(form.get("done", "")),
            result=result,
            why=form.get("why"),
            by=visit.operator,
        )
    if repaired.refusal:
        raise Refused(repaired.refusal)
    return visit.redirect("/run", id=id)


async def _is_damaged(visit: Visit, id: str) -> bool:
    """Such a run is offered `abandon` although it may have no stop to answer."""
    stored = (await (await visit.backend.console()).runs.load([id])).get(id)
    return bool(stored and stored.run.damage)


def _json(text: str) -> Json:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f'The value is not JSON: {error}. Write it as in {{"n": 1}}, "text" or null.') from None


async def confirm_retry(visit: Visit) -> Response:
    visit.access.check_may_act()
    store, wanted = (await visit.backend.console()).runs, _stopped(visit)
    targets = await bulk.choose(store, Verb.RETRY, wanted)
    return visit.render(
        "retry",
        targets=targets,
        sagas=bulk.by_saga(targets),
        described=bulk.describe_filter(wanted),
        example=await example_of(store, wanted),
        # Fix the cut-off time now, so that the retry excludes runs that start while the operator reads this page.
        action=visit.url(
            "/retry", **filter_fields(visit.query), started_before=wanted.started_before or visit.backend.clock()
        ),
    )


async def retry(visit: Visit) -> Response:
    console, wanted, form = await visit.backend.console(), _stopped(visit), await visit.form()
    if form.get("confirmed") != "yes":
        raise InvalidInput("The retry of many runs is not confirmed. Start it from the overview.")
    if not (targets := await bulk.choose(console.runs, Verb.RETRY, wanted)):
        raise Refused("No stopped run matches any longer. Look at the overview again.")

    async def work() -> None:
        async with await visit.backend.client() as client:
            await bulk.apply(console, client, Verb.RETRY, wanted, targets, by=visit.operator, why=form.get("why"))

    finished, _ = await asyncio.wait([visit.backend.spawn(work())], timeout=BULK_WAIT_SECONDS)
    for task in finished:
        task.result()
    return visit.redirect("/audit")


def _stopped(visit: Visit) -> Filter:
    return replace(read_filter(visit.query).at(visit.backend.clock()), status=Status.STOPPED.value)


async def clear_letter(visit: Visit) -> Response:
    console, form = await visit.backend.console(), await visit.form()
    id, verb = form.get("id"), form.get("verb")
    if not id or verb not in ("replay", "discard"):
        raise InvalidInput("The request names no dead letter, or neither replay nor discard. Use the page's forms.")
    async with visit.backend.dead_letters_lock:
        cleared = await dead_letters.clear(
            console,
            lambda letter: letter.id == id,
            replay=verb == "replay",
            what=id,
            by=visit.operator,
            why=form.get("why"),
        )
    if not cleared:
        raise NotFound(f"There is no dead letter {id!r}. Someone may have dealt with it: see the audit trail.")
    return visit.redirect("/dead-letters")
