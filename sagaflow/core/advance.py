"""How a run moves on from what is known.

- Actions go in order, and those of one parallel group or fan-out together. Compensations go in reverse, one at
  a time.
- Only a step that is known to be done is compensated. Doubt stops the run.
- A rollback begins only when the outcome of everything that was sent is known. Until then nothing new is sent.
- Once an irreversible step is done, nothing rolls the run back.
"""

from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from pydantic_core import to_json

from sagaflow.core import locks
from sagaflow.core.errors import InvalidInput
from sagaflow.core.limits import MAX_ITEMS, MAX_MESSAGE, MAX_SECONDS, describe
from sagaflow.core.payload import Json
from sagaflow.core.plan import LOCAL, Kind, PlannedStep
from sagaflow.core.saga import Saga, Stage
from sagaflow.core.state import (
    IN_DOUBT,
    MOVING,
    OUTPUT,
    Call,
    Cancel,
    Direction,
    Failure,
    Outcome,
    Reason,
    RunState,
    Status,
)
from sagaflow.core.step import Step
from sagaflow.core.turn import Turn
from sagaflow.core.view import RunData

CODE_RECHECK = 1.0

_REASONS = {Outcome.FAILED: Reason.FAILED, Outcome.ERRORED: Reason.ERROR, Outcome.INVALID: Reason.DEFINITION_ERROR}


class _NoCode(Exception):
    """This process lacks the run's version, or one of its steps."""


def advance(turn: Turn) -> None:
    """Act on every outcome, until the run is at rest or waits for something."""
    head = turn.head
    head.check_at = None
    try:
        while head.status in MOVING and (_forward(turn) if head.direction is Direction.DO else _backward(turn)):
            pass
    except _NoCode:
        head.check_at = turn.now + CODE_RECHECK  # An orchestrator that has the code takes it from here.


def rolls_back(run: RunState, call: Call) -> bool:
    """Whether the saga's policy answers this outcome with a rollback."""
    plan = run.origin.plan
    if call.outcome is Outcome.FAILED:
        policy = _on_failure(run, call)
    else:
        policy = plan.on_error if call.outcome in (Outcome.ERRORED, Outcome.UNKNOWN) else "stop"
    return policy == "compensate" and call.direction is Direction.DO and not run.point_of_no_return()


def failure_of(call: Call) -> Failure:
    return Failure(call.step, call.code or str(call.outcome), call.message or "")


def stop_at(turn: Turn, call: Call) -> None:
    reason = _REASONS.get(call.outcome or Outcome.UNKNOWN, Reason.UNKNOWN)
    if call.direction is Direction.UNDO and reason in (Reason.FAILED, Reason.ERROR):
        reason = Reason.COMPENSATION_FAILED
    turn.stop(reason, failure_of(call))


def roll_back(turn: Turn) -> None:
    head = turn.head
    group = turn.run.origin.plan.groups.get(head.position, ())
    head.position, head.cursors, head.ended = head.position + len(group) - 1, {}, ()
    head.status, head.direction = Status.COMPENSATING, Direction.UNDO
    turn.note("rolling_back")


def _on_failure(run: RunState, call: Call) -> str:
    step = run.origin.plan.find(call.step)
    return (step and step.on_failure) or run.origin.plan.on_failure


def _passes(run: RunState, call: Call) -> bool:
    if call.outcome is Outcome.FAILED and call.direction is Direction.DO:
        return _on_failure(run, call) == "continue"
    return call.outcome is Outcome.DONE


def _troubles(turn: Turn) -> list[Call]:
    return [call for call in map(turn.call, turn.head.ended) if not _passes(turn.run, call)]


def _forward(turn: Turn) -> bool:
    """Return whether to look again."""
    head, run = turn.head, turn.run
    if head.cause and (step := run.point_of_no_return()):
        turn.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')
    troubles = _troubles(turn)
    if troubles and not head.cause:
        head.cause = next((failure_of(c) for c in troubles if c.outcome not in IN_DOUBT and rolls_back(run, c)), None)
    if head.cause:
        return _prepare_rollback(turn)
    if not run.origin.plan.steps:
        raise _NoCode
    group = run.origin.plan.groups[head.position]
    where = group[0]
    try:
        # A leading `on_rollback` is armed before the locks, so that it also covers a run that never gets them.
        if where.kind is not Kind.ROLLBACK or head.stops:
            if run.origin.plan.locking and not locks.take(turn, _saga(turn)):
                return False
            if run.origin.plan.timeout and head.expires_at is None:
                head.expires_at = turn.now + run.origin.plan.timeout
        if (head.resuming or troubles or head.flights) and _stops(turn):
            return False
        for name in head.ended:
            where = turn.planned(name)
            if run.is_done(name) and (source := _stage(turn, where).source):
                source.result.decode(turn.call(name).result)
        head.ended = ()
        for where in group:
            _send_more(turn, where)
        if head.flights or head.ended:
            return bool(head.ended)
        if head.position + len(group) < len(run.origin.plan.steps):
            head.position, head.cursors = head.position + len(group), {}
            return True
        if (saga := _saga(turn)).make_output:
            turn.freeze(OUTPUT, saga.result.encode(saga.make_output(turn.data())))
    except _NoCode:
        raise
    except (Exception, SystemExit) as error:
        blamed = next((name for name in head.ended if turn.planned(name) is where), where.name)
        turn.stop(Reason.DEFINITION_ERROR, Failure(blamed, Reason.DEFINITION_ERROR.value, describe(error)))
    else:
        turn.end(Status.COMPLETED)
    return False


def _stops(turn: Turn) -> bool:
    """Send again what a retry covers or a settle blocked, or stop the run at whatever it cannot pass."""
    head, halting = turn.head, turn.head.cause is not None and turn.head.direction is Direction.DO
    resuming, head.resuming = head.resuming, None
    if resuming:
        turn.restart_timers()
    if resuming == "retry":
        _retry(turn, halting)
    troubles = _troubles(turn)
    blocking = [call for call in troubles if call.outcome in IN_DOUBT]
    if not halting:
        blocking += [call for call in troubles if call.outcome is not Outcome.BLOCKED]
    stuck = next((name for name, flight in head.flights.items() if flight.stuck), None)
    if blocking:
        stop_at(turn, blocking[0])
    elif stuck and (reason := head.flights[stuck].stuck):
        turn.stop(reason, Failure(stuck, "child_stopped", turn.call(stuck).message or ""))
    elif not halting:
        for call in troubles:
            turn.send_again(call)
    return head.status is Status.STOPPED


def _retry(turn: Turn, halting: bool) -> None:
    head = turn.head
    for name in [name for name in head.flights if turn.planned(name).kind not in LOCAL]:
        # A new round could run a step again whose failure the chain has already acted on. So ask first.
        if head.following or (halting and not head.flights[name].stuck):
            turn.settle(name)
        else:
            turn.send_again(turn.call(name), settle=halting)
    for call in _troubles(turn):
        if not halting or call.outcome in IN_DOUBT:
            turn.send_again(call, settle=bool(head.following))
            head.flights[call.step].insisted = halting


def _prepare_rollback(turn: Turn) -> bool:
    head = turn.head
    for name, flight in list(head.flights.items()):
        if not flight.settling and not flight.insisted and head.resuming != "retry":
            turn.settle(name)
    retried = head.resuming == "retry"
    if _stops(turn):
        return False
    if not head.flights:
        roll_back(turn)
    return retried or not head.flights


def _send_more(turn: Turn, step: PlannedStep) -> None:
    head, run = turn.head, turn.run
    if step.name not in head.cursors:
        _open(turn, step)
    sent = head.cursors[step.name]
    if sent < (size := run.size(step)):
        room = step.fan_out - sum(turn.planned(name) is step for name in head.flights) if step.fan_out else 1
        head.cursors[step.name] = min(size, sent + room)
        for index in range(sent, head.cursors[step.name]):
            turn.send_first(step.item(index))
    if step.kind is Kind.WAIT and step.name in head.flights and (signal := run.inputs.get(step.name)):
        _take_signal(turn, step, signal[0])


def _open(turn: Turn, step: PlannedStep) -> None:
    """Reach a step: test its condition and freeze its input."""
    stage, data = _stage(turn, step), turn.data()
    skipped = stage.when is not None and not stage.when(data)
    if not skipped and step.kind is not Kind.WAIT:
        turn.freeze(step.name, _build(turn, step, stage, data))
    skipped = skipped or not turn.run.size(step)
    over = skipped or step.kind is Kind.ROLLBACK
    turn.head.cursors[step.name] = int(over)
    if over:
        call = Call(step.name, Direction.DO, turn.now, outcome=Outcome.SKIPPED if skipped else Outcome.DONE)
        turn.note("skipped" if skipped else "armed", turn.put(call))


def _build(turn: Turn, step: PlannedStep, stage: Stage, data: RunData[Any]) -> Json:
    if stage.build is None:
        return turn.run.origin.input  # The step takes the saga's own model, which this has been through.
    value = stage.build(data)
    if not isinstance(stage.source, Step | Saga):
        return _end_of_sleep(value, turn.now)
    if not step.fan_out:
        return stage.source.input.encode(value)
    if isinstance(value, str | bytes) or hasattr(value, "model_dump"):
        raise InvalidInput(f"each needs a list of inputs, and its function gave one {type(value).__name__}.")
    items, size = [], 0
    for item in islice(value, MAX_ITEMS + 1):
        items.append(stage.source.input.encode(item))
        size += len(to_json(items[-1]))
        if len(items) > MAX_ITEMS or size > MAX_MESSAGE:
            raise InvalidInput(
                f"each takes at most {MAX_ITEMS:,} items and {MAX_MESSAGE:,} bytes. Give chunks to a child saga."
            )
    return items


def _end_of_sleep(value: object, now: float) -> float:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.timestamp() - now
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, int | float) or not value <= MAX_SECONDS:
        raise InvalidInput(f"Cannot sleep until {value!r}. Give a datetime with a time zone, or a duration.")
    return now + max(value, 0)


def _take_signal(turn: Turn, step: PlannedStep, value: Json) -> None:
    stage = _stage(turn, step)
    assert stage.source
    if stage.require is None or stage.require(stage.source.result.decode(value)):
        return turn.conclude(step.name, Outcome.DONE, result=value)
    turn.freeze(step.name, [])  # If the run stops here and is retried, it waits for another signal.
    turn.conclude(step.name, Outcome.FAILED, code="rejected", message=f'signal "{step.name}" said no')


def _backward(turn: Turn) -> bool:
    head, run = turn.head, turn.run
    if _stops(turn) or head.flights:
        return False
    head.ended = ()
    while head.position >= 0:
        step = run.origin.plan.steps[head.position]
        left = 0 if step.keep or step.kind in LOCAL else head.cursors.get(step.name, run.size(step))
        for index in reversed(range(left)):
            if run.is_done(name := step.item(index)):
                head.cursors = {step.name: index}
                turn.send_first(name)
                return False
        head.position -= 1
    turn.end(Status.COMPENSATED)
    return False


def _saga(turn: Turn) -> Saga[Any]:
    if turn.saga is None:
        raise _NoCode
    return turn.saga


def _stage(turn: Turn, step: PlannedStep) -> Stage:
    if (stage := turn.stage(step)) is None:
        raise _NoCode
    return stage


def cancel(turn: Turn, cause: Failure) -> None:
    """Ask for a rollback. It is decided once the outcome of everything that was sent is known."""
    head, run = turn.head, turn.run
    if step := run.point_of_no_return():
        return turn.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')
    head.cancel, head.cause = Cancel.REQUESTED, head.cause or cause
    if not is_in_doubt(turn):
        turn.resume()
    for name in list(head.flights):
        turn.settle(name)
    advance(turn)


def is_in_doubt(turn: Turn) -> bool:
    return any(turn.call(name).outcome in IN_DOUBT for name in turn.head.ended)


def resume_if_nobody_is_needed(turn: Turn) -> None:
    """Move a stopped run that was only waiting to learn something: for a rollback, a child, or a settle of its own."""
    head = turn.head
    if head.status is Status.STOPPED and head.failure and not is_in_doubt(turn):
        flights = head.flights.values()
        if head.failure.code == "child_stopped" and (turn.planned(head.failure.step).kind is Kind.CHILD):
            is_free = not any(flight.stuck for flight in flights)
        elif head.cause and head.direction is Direction.DO:
            is_free = not flights
        else:
            by_itself = head.reason is Reason.DEADLINE and turn.run.origin.plan.on_deadline == "settle"
            is_free = by_itself and not any(flight.settling for flight in flights)
        if is_free:
            turn.resume()
    advance(turn)
