"""The one function that moves runs: `apply(definitions, run, events, now)`.

It is pure. The caller stores the new head and the entry in one write, and only then sends the messages.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from sagaflow.core.choreography.following import begin_following, follow
from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine import children, locks, starts, timers
from sagaflow.core.engine.actions import act
from sagaflow.core.engine.advance import advance
from sagaflow.core.engine.replies import on_reply
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.errors import Conflict, InvalidInput, NotFound, Refused, SagaflowError
from sagaflow.core.protocol.messages import (
    Action,
    Answer,
    ChildCommand,
    ChildReport,
    Envelope,
    Marker,
    Query,
    Question,
    Reply,
    Start,
)
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import Entry, RunState
from sagaflow.core.protocol.status import AT_REST

MAX_WATCHERS = 16
"""A waiter that is pushed out is not lost: clients ask again from time to time."""


@dataclass(frozen=True)
class Wake:
    """The run's `wake_at` may have come."""


@dataclass(frozen=True)
class Redelivery:
    """An event for this run had been given to another orchestrator, which did not see it through."""


@dataclass(frozen=True)
class Grant:
    """The run is at the front of the line for each lock of this epoch."""

    epoch: int


Message: TypeAlias = Start | Query | Action | Reply | Marker | ChildCommand | ChildReport
Event: TypeAlias = Message | Wake | Redelivery | Grant
Definitions: TypeAlias = Mapping[str, Mapping[int, Saga[Any]]]


class _Behind(SagaflowError):
    """The record of a choreographed run has not caught up with what the caller knows."""


_ERRORS: dict[type, Literal["conflict", "invalid", "not_found", "refused", "behind"]] = {
    Conflict: "conflict",
    InvalidInput: "invalid",
    NotFound: "not_found",
    Refused: "refused",
    _Behind: "behind",
}


@dataclass
class Transition:
    run: RunState | None
    """The run afterwards. Its head says when to wake it next."""
    changed: bool = False
    entry: Entry | None = None
    messages: list[Envelope] = field(default_factory=list)
    rejected: list[tuple[Envelope, str]] = field(default_factory=list)
    """Starts and hops that made no run, with the reason. They are kept as dead letters."""


def apply(
    definitions: Definitions,
    run: RunState | None,
    events: Iterable[Event],
    now: float,
    uid: str,
    *,
    chained: bool = False,
) -> Transition:
    """Apply events that all name one run id. `uid` is used if they create the run.

    `chained` says that the caller is a first participant, which starts choreographed runs and no others.
    """
    result = Transition(run)
    turn = Turn(_find(definitions, run.origin.saga, run.origin.version), run, now) if run else None
    for event in events:
        try:
            if turn is None:
                turn = _create(definitions, event, now, uid, chained, result)
            elif isinstance(event, Start):
                starts.check_repeat(turn.saga, turn.run.origin, event)
            if turn:
                _on_event(turn, event, result)
                timers.schedule(turn)
        except (Conflict, InvalidInput, NotFound, Refused, _Behind) as error:
            refuse(result, event, error)
    if turn:
        result.messages += turn.messages
        result.entry = (
            turn.entry if turn.entry.notes or turn.entry.calls or turn.entry.inputs or turn.entry.origin else None
        )
        if run is None or result.entry or turn.head != run.head:
            turn.head.updated_at = now
            turn.run.revision += 1
            result.run, result.changed = turn.run, True
        if turn.parent_is_owed and (news := children.report_to_parent(turn.run)):
            result.messages.append(news)
    return result


def refuse(result: Transition, event: Event, error: SagaflowError) -> None:
    if isinstance(event, Reply) or (isinstance(event, Start) and not event.probe):
        result.rejected.append((event, str(error)))
    if isinstance(event, Start | Query | Action) and event.client:
        answer = Answer(client=event.client, request=event.request, error=_ERRORS[type(error)], message=str(error))
        result.messages.append(answer)


def _find(definitions: Definitions, saga: str, version: int) -> Saga[Any] | None:
    return definitions.get(saga, {}).get(version)


def _create(
    definitions: Definitions, event: Event, now: float, uid: str, chained: bool, result: Transition
) -> Turn | None:
    if isinstance(event, Start) and not event.probe:
        if not definitions.get(event.saga):
            raise NotFound(f'This orchestrator has no saga "{event.saga}". Check the name and the namespace.')
        origin = starts.origin_for(definitions[event.saga], event, now, uid)
        # A first participant holds no pending runs, so it passes on a start that is too new for it.
        choreographed = bool(origin.plan.choreographed if origin.plan.steps else event.choreographed)
        if choreographed != chained or (chained and not origin.plan.steps):
            # It names the version, so that a process with only older ones does not pass it back.
            result.messages.append(replace(event, choreographed=choreographed, version=origin.version))
            return None
        turn = starts.create(_find(definitions, origin.saga, origin.version), origin, now)
        starts.begin(turn)
        return turn
    if isinstance(event, ChildCommand):
        return children.create_child(_find(definitions, event.saga, event.version), event, now, uid)
    if isinstance(event, Reply) and event.hop and (first := event.hop.entry.origin):
        if (first.saga, first.id, first.uid) != (event.saga, event.id, event.uid):
            raise InvalidInput("The hop is of another run than the reply that carries it.")
        return begin_following(_find(definitions, first.saga, first.version), event.hop, now)
    if isinstance(event, Action) or (isinstance(event, Query) and not event.chained):
        raise _no_run(event)
    return None


def _no_run(question: Query | Action) -> NotFound:
    return NotFound(f'Saga "{question.saga}" has no run "{question.id}". Check the id and the namespace.')


def _on_event(turn: Turn, event: Event, result: Transition) -> None:
    origin = turn.run.origin
    match event:
        case Reply() if event.uid == origin.uid:  # The uid tells this run from an earlier one that had the same id.
            if event.hop and origin.plan.choreographed:
                follow(turn, event.hop)
            on_reply(turn, event)
        case Reply() if event.hop and event.hop.head.status in AT_REST:
            raise Conflict(f'This choreographed run is not recorded, because another run has the id "{event.id}".')
        case Start():
            existed = True if turn.run.revision else None
            if event.client and turn.head.status not in AT_REST:
                result.messages.append(Answer(client=event.client, request=event.request, existed=existed))
            _watch(turn, event, existed)
        case Query() | Action():
            _on_question(turn, event)
        case Marker() if event.uid == origin.uid:
            timers.on_marker(turn, event)
        case Wake():
            timers.on_wake(turn)
        case Redelivery():
            timers.on_redelivery(turn)
        case Grant() if locks.on_grant(turn, event.epoch):
            advance(turn)
            timers.announce_again(turn)
        case ChildCommand():
            children.on_child_command(turn, event)
        case ChildReport() if event.uid == origin.uid:
            children.on_child_report(turn, event)


def _on_question(turn: Turn, question: Query | Action) -> None:
    if turn.run.origin.saga != question.saga:
        raise _no_run(question)
    if isinstance(question, Query):
        return _watch(turn, question) if question.wait else _report(turn, question)
    if turn.head.following and (question.stop or 0) > turn.head.stops:
        raise _Behind(f'The record of run "{question.id}" has not reached stop {question.stop} yet. Try again.')
    act(turn, question)
    _report(turn, question)


def _watch(turn: Turn, question: Question, existed: bool | None = None) -> None:
    if not question.client:
        return
    watcher = (question.client, question.request)
    if turn.head.status in AT_REST:
        _report(turn, question, existed)
    if watcher not in turn.head.watchers and (turn.head.status not in AT_REST or not turn.run.revision):
        turn.head.watchers = (*turn.head.watchers[1 - MAX_WATCHERS :], watcher)


def _report(turn: Turn, question: Question, existed: bool | None = None) -> None:
    if question.client:
        turn.messages.append(
            Answer(client=question.client, request=question.request, run=report(turn.run), existed=existed)
        )
