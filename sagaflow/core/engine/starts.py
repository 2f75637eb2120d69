"""How a run is created, and how a repeated start is told from a conflict."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from msgspec.structs import replace

from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine.advance import CODE_RECHECK, advance
from sagaflow.core.engine.transition import Mode, Transition
from sagaflow.core.protocol.errors import Conflict, InvalidInput
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Start
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Plan
from sagaflow.core.protocol.state import Origin, RunState
from sagaflow.core.protocol.status import Failure, Reason, Status
from sagaflow.core.values import intake


def origin_for(versions: Mapping[int, Saga[Any]], start: Start, now: float, uid: str) -> Origin:
    """The run takes the newest version that accepts its input, and none older than the caller's own.

    If the caller's is newer than any here, the run has no plan yet. Raises `InvalidInput`.
    """
    origin = Origin(start.id, uid, start.saga, start.version or 0, now, start.labels, Plan(), start.input)
    origin.correlation_id, origin.causation_id, origin.trace = start.correlation_id, start.causation_id, start.trace
    origin.context, origin.input_meta, misfit = start.context, start.input_meta, None
    for version in sorted((v for v in versions if v >= (start.version or max(versions))), reverse=True):
        try:
            return _with_plan(origin, versions[version])
        except InvalidInput as error:
            misfit = misfit or error
    if misfit:
        raise misfit
    return origin


def _with_plan(origin: Origin, saga: Saga[Any]) -> Origin:
    sent = Encoded(origin.input, origin.input_meta)
    input = intake.accept(saga.input, sent, upgrade=saga.version > origin.version)
    origin = copy(origin)
    origin.version, origin.plan, (origin.input, origin.input_meta) = saga.version, saga.plan, input
    origin.sent_input = None if input.data == sent.data else sent.data
    return origin


def create(saga: Saga[Any] | None, origin: Origin, now: float, mode: Mode) -> Transition:
    """The first transition of a new run, which is pending."""
    transition = Transition(saga, RunState(origin, Head(status=Status.PENDING, updated_at=now)), now, mode)
    transition.entry.origin = origin
    transition.note("started", text=f'by run "{origin.parent.id}"' if origin.parent else None)
    return transition


def begin(transition: Transition) -> None:
    """Set a new run going, or leave it pending if this process lacks its version."""
    origin, saga = transition.run.origin, transition.saga
    if saga is None:
        transition.head.check_at = transition.now + CODE_RECHECK
        return
    transition.resume()
    if not origin.has_plan:  # It was recorded with no version, so its input has not been validated yet.
        try:
            transition.run.origin = transition.entry.origin = _with_plan(origin, saga)
        except InvalidInput as error:
            transition.run.origin = transition.entry.origin = replace(origin, plan=saga.plan)
            failure = Failure(saga.plan.steps[0].name, Reason.DEFINITION_ERROR.value, describe(error))
            return transition.stop(Reason.DEFINITION_ERROR, failure)
    advance(transition)


def check_repeat(saga: Saga[Any] | None, origin: Origin, start: Start) -> None:
    """Raises `Conflict` unless the start asks for the run that has this origin."""
    if origin.saga != start.saga or not _has_same_input(saga, origin, start):
        other = "another input" if origin.saga == start.saga else f'saga "{origin.saga}"'
        raise Conflict(f'Run id "{start.id}" is taken by a run with {other}. Use a new id for a new run.')


def _has_same_input(saga: Saga[Any] | None, origin: Origin, start: Start) -> bool:
    if start.causation_id and start.causation_id == origin.causation_id:
        return True  # The same event started both, even if another input was built from it this time.
    if start.input == origin.input or (start.input is not None and start.input == origin.sent_input):
        return True
    again, first = Encoded(start.input, start.input_meta), Encoded(origin.input, origin.input_meta)
    return saga is not None and intake.is_same_value(saga.input, again, first)
