"""The pages that display a run, the queues, the dead letters and the audit trail."""

from starlette.responses import Response

from sagaflow.core.protocol.errors import NotFound
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, Direction
from sagaflow.dashboard import drawing
from sagaflow.dashboard.visit import Visit
from sagaflow.ops import dead_letters
from sagaflow.ops.advice import Move
from sagaflow.ops.detail import load_detail
from sagaflow.ops.runs import load_run

MOST_LETTERS = 100
MOST_AUDITS = 200


async def run(visit: Visit) -> Response:
    query = visit.query
    if "id" not in query:
        return visit.redirect("/runs")
    store = (await visit.backend.console()).runs
    found = await load_detail(store, query["id"])
    state = (await load_run(store, found.id)).run
    cancel = Move(Verb.CANCEL, "Roll back, as soon as every step in flight has an outcome.")
    return visit.render(
        "run",
        run=found,
        rows=drawing.diagram(state.origin.plan, found),
        pivot=next((step for step in state.origin.plan.steps if step.irreversible), None),
        timeline=drawing.timeline(found),
        waits=[found.waiting, *found.waiting.others] if found.waiting else [],
        moves=found.advice.moves or ([cancel] if _may_cancel(state) else []),
    )


def _may_cancel(run: RunState) -> bool:
    head = run.head
    is_going_on = head.status not in AT_REST and head.direction is Direction.DO
    return is_going_on and head.cancel is None and head.cause is None and not run.point_of_no_return()


async def queues(visit: Visit) -> Response:
    console = await visit.backend.console()
    health, fault = await visit.backend.queues()
    outstanding = [] if health else await console.admin.outstanding()
    return visit.render("queues", queues=health, broker_fault=fault, outstanding=outstanding)


async def letters(visit: Visit) -> Response:
    console = await visit.backend.console()
    async with visit.backend.dead_letters_lock:
        total = await dead_letters.count(console)
        found = await dead_letters.read(console, MOST_LETTERS) if total != 0 else []
    return visit.render("letters", letters=found, total=max(total or 0, len(found)))


async def audit(visit: Visit) -> Response:
    return visit.render("audit", entries=await (await visit.backend.console()).admin.audits(MOST_AUDITS))


async def missing(_visit: Visit) -> Response:
    raise NotFound("There is no such page. Start from the overview.")
