"""The one function that moves runs: `apply(definitions, run, events, now)`.

It is pure. The caller stores the new head and the entry in one write, and only then sends the messages.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from sagaflow.core import timers
from sagaflow.core.actions import act
from sagaflow.core.errors import InvalidInput, Refused
from sagaflow.core.messages import Action, Answer, Envelope, Marker, Query, Question, Reply, Start
from sagaflow.core.replies import on_reply
from sagaflow.core.saga import Saga
from sagaflow.core.state import AT_REST, Entry, Head, Origin, Plan, RunState, Status
from sagaflow.core.turn import Turn
from sagaflow.core.view import report

MAX_WATCHERS = 16
"""A waiter that is pushed out is not lost: clients ask again from time to time."""


@dataclass(frozen=True)
class Wake:
    """The run's `wake_at` may have come."""


@dataclass(frozen=True)
class Redelivery:
    """An event for this run had been given to another orchestrator, which did not see it through."""


Event: TypeAlias = Start | Query | Action | Reply | Marker | Wake | Redelivery
Definitions: TypeAlias = Mapping[str, Mapping[int, Saga[Any]]]


@dataclass
class Transition:
    run: RunState | None
    """The run afterwards. Its head says when to wake it next."""
    changed: bool = False
    entry: Entry | None = None
    messages: list[Envelope] = field(default_factory=list)
    rejected: list[tuple[Start, str]] = field(default_factory=list)
    """Starts that made no run, with the reason. They are kept as dead letters."""


def apply(definitions: Definitions, run: RunState | None, events: Iterable[Event], now: float, uid: str) -> Transition:
    """Apply events that all name one run id. `uid` is used if they create the run."""
    result = Transition(run)
    turn = Turn(definitions.get(run.origin.saga, {}).get(run.origin.version), run, now) if run else None
    for event in events:
        if isinstance(event, Start):
            turn = _on_start(definitions, turn, event, now, uid, result)
        elif isinstance(event, Query | Action):
            _on_question(turn, event, result)
        elif turn:
            _on_event(turn, event)
    if turn:
        result.messages += turn.messages
        result.entry = turn.entry if turn.entry.notes or turn.entry.origin else None
        if run is None or result.entry or turn.head != run.head:
            turn.head.updated_at = now
            turn.run.revision += 1
            result.run, result.changed = turn.run, True
    return result


def _on_event(turn: Turn, event: Reply | Marker | Wake | Redelivery) -> None:
    if isinstance(event, Reply | Marker):
        # The uid tells this run from an earlier one that had the same id.
        if event.uid == turn.run.origin.uid:
            on_reply(turn, event) if isinstance(event, Reply) else timers.on_marker(turn, event)
    elif isinstance(event, Wake):
        timers.on_wake(turn)
    elif not turn.entry.calls:
        timers.on_redelivery(turn)


def _on_start(
    definitions: Definitions, turn: Turn | None, start: Start, now: float, uid: str, result: Transition
) -> Turn | None:
    if turn is None:
        if not definitions.get(start.saga):
            message = f'This orchestrator has no saga "{start.saga}". Check the name and the namespace.'
            result.rejected.append((start, message))
            _refuse(result, start, "not_found", message)
            return None
        try:
            turn = _create(definitions[start.saga], start, now, uid)
        except InvalidInput as error:
            result.rejected.append((start, str(error)))
            _refuse(result, start, "invalid", str(error))
            return None
    elif not _is_repeat(turn, start):
        origin = turn.run.origin
        other = "another input" if origin.saga == start.saga else f'saga "{origin.saga}"'
        message = f'Run id "{start.id}" is taken by a run with {other}. Use a new id for a new run.'
        result.rejected.append((start, message))
        _refuse(result, start, "conflict", message)
        return turn
    if start.client and turn.head.status not in AT_REST:
        result.messages.append(Answer(client=start.client, request=start.request))
    _watch(turn, start)
    return turn


def _create(versions: Mapping[int, Saga[Any]], start: Start, now: float, uid: str) -> Turn:
    """The run takes the caller's version if it is loaded, else the newest; or waits for a newer one."""
    version = start.version if start.version in versions else max(start.version or 0, *versions)
    saga = versions.get(version or 0)
    origin = Origin(start.id, uid, start.saga, version or 0, now, start.labels, Plan(), start.input)
    if saga:
        origin.input = saga.input.normalise(start.input)
        origin.sent_input = None if origin.input == start.input else start.input
    turn = Turn(saga, RunState(origin, Head(Status.PENDING, now, wake_at=now)), now)
    turn.entry.origin = origin
    turn.note("started")
    timers.on_wake(turn)
    return turn


def _is_repeat(turn: Turn, start: Start) -> bool:
    origin = turn.run.origin
    if origin.saga != start.saga:
        return False
    if start.input == origin.input or (start.input is not None and start.input == origin.sent_input):
        return True
    try:
        # Equal values can be written differently: a set has no order.
        return bool(turn.saga and turn.saga.input.decode(start.input) == turn.saga.input.decode(origin.input))
    except InvalidInput:
        return False


def _on_question(turn: Turn | None, question: Query | Action, result: Transition) -> None:
    if turn is None or turn.run.origin.saga != question.saga:
        message = f'Saga "{question.saga}" has no run "{question.id}". Check the id and the namespace.'
        return _refuse(result, question, "not_found", message)
    if isinstance(question, Action):
        try:
            act(turn, question)
        except (Refused, InvalidInput) as error:
            return _refuse(result, question, "refused" if isinstance(error, Refused) else "invalid", str(error))
    elif question.wait:
        return _watch(turn, question)
    _report(turn, question)


def _watch(turn: Turn, question: Question) -> None:
    if turn.head.status in AT_REST:
        _report(turn, question)
    elif question.client and (watcher := (question.client, question.request)) not in turn.head.watchers:
        turn.head.watchers = (*turn.head.watchers[1 - MAX_WATCHERS :], watcher)


def _report(turn: Turn, question: Question) -> None:
    if question.client:
        turn.messages.append(Answer(client=question.client, request=question.request, run=report(turn.run)))


def _refuse(
    result: Transition,
    question: Question,
    error: Literal["conflict", "invalid", "not_found", "refused"],
    message: str,
) -> None:
    if question.client:
        answer = Answer(client=question.client, request=question.request, error=error, message=message)
        result.messages.append(answer)
