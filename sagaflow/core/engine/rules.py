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
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.errors import Conflict, InvalidInput, NotFound, Refused, SagaflowError
from sagaflow.core.protocol.messages import (
    Action,
    Answer,
    ChildCommand,
    ChildReport,
    Envelope,
    Marker,
    Query,
    Reply,
    Request,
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
RunInput: TypeAlias = Message | Wake | Redelivery | Grant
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
class TransitionResult:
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
    inputs: Iterable[RunInput],
    now: float,
    uid: str,
    *,
    chained: bool = False,
) -> TransitionResult:
    """Apply events that all name one run id. `uid` is used if they create the run.

    `chained` says that the caller is a first participant, which starts choreographed runs and no others.
    """
    result = TransitionResult(run)
    transition = Transition(_find(definitions, run.origin.saga, run.origin.version), run, now) if run else None
    for input in inputs:
        try:
            if transition is None:
                transition = _create(definitions, input, now, uid, chained, result)
            elif isinstance(input, Start):
                starts.check_repeat(transition.saga, transition.run.origin, input)
            if transition:
                _on_input(transition, input, result)
                timers.schedule(transition)
        except (Conflict, InvalidInput, NotFound, Refused, _Behind) as error:
            refuse(result, input, error)
    if transition:
        result.messages += transition.messages
        result.entry = (
            transition.entry
            if transition.entry.notes or transition.entry.calls or transition.entry.inputs or transition.entry.origin
            else None
        )
        if run is None or result.entry or transition.head != run.head:
            transition.head.updated_at = now
            transition.run.revision += 1
            result.run, result.changed = transition.run, True
        if transition.parent_is_owed and (news := children.report_to_parent(transition.run)):
            result.messages.append(news)
    return result


def refuse(result: TransitionResult, input: RunInput, error: SagaflowError) -> None:
    if isinstance(input, Reply) or (isinstance(input, Start) and not input.probe):
        result.rejected.append((input, str(error)))
    if isinstance(input, Start | Query | Action) and input.client:
        answer = Answer(client=input.client, request=input.request, error=_ERRORS[type(error)], message=str(error))
        result.messages.append(answer)


def _find(definitions: Definitions, saga: str, version: int) -> Saga[Any] | None:
    return definitions.get(saga, {}).get(version)


def _create(
    definitions: Definitions, input: RunInput, now: float, uid: str, chained: bool, result: TransitionResult
) -> Transition | None:
    if isinstance(input, Start) and not input.probe:
        if not definitions.get(input.saga):
            raise NotFound(f'This orchestrator has no saga "{input.saga}". Check the name and the namespace.')
        origin = starts.origin_for(definitions[input.saga], input, now, uid)
        # A first participant holds no pending runs, so it passes on a start that is too new for it.
        choreographed = bool(origin.plan.choreographed if origin.plan.steps else input.choreographed)
        if choreographed != chained or (chained and not origin.plan.steps):
            # It names the version, so that a process with only older ones does not pass it back.
            result.messages.append(replace(input, choreographed=choreographed, version=origin.version))
            return None
        transition = starts.create(_find(definitions, origin.saga, origin.version), origin, now)
        starts.begin(transition)
        return transition
    if isinstance(input, ChildCommand):
        return children.create_child(_find(definitions, input.saga, input.version), input, now, uid)
    if isinstance(input, Reply) and input.hop and (first := input.hop.entry.origin):
        if (first.saga, first.id, first.uid) != (input.saga, input.id, input.uid):
            raise InvalidInput("The hop is of another run than the reply that carries it.")
        return begin_following(_find(definitions, first.saga, first.version), input.hop, now)
    if isinstance(input, Action) or (isinstance(input, Query) and not input.chained):
        raise _no_run(input)
    return None


def _no_run(request: Query | Action) -> NotFound:
    return NotFound(f'Saga "{request.saga}" has no run "{request.id}". Check the id and the namespace.')


def _on_input(transition: Transition, input: RunInput, result: TransitionResult) -> None:
    origin = transition.run.origin
    match input:
        case Reply() if input.uid == origin.uid:  # The uid tells this run from an earlier one that had the same id.
            if input.hop and origin.plan.choreographed:
                follow(transition, input.hop)
            on_reply(transition, input)
        case Reply() if input.hop and input.hop.head.status in AT_REST:
            raise Conflict(f'This choreographed run is not recorded, because another run has the id "{input.id}".')
        case Start():
            existed = True if transition.run.revision else None
            if input.client and transition.head.status not in AT_REST:
                result.messages.append(Answer(client=input.client, request=input.request, existed=existed))
            _watch(transition, input, existed)
        case Query() | Action():
            _on_request(transition, input)
        case Marker() if input.uid == origin.uid:
            timers.on_marker(transition, input)
        case Wake():
            timers.on_wake(transition)
        case Redelivery():
            timers.on_redelivery(transition)
        case Grant() if locks.on_grant(transition, input.epoch):
            advance(transition)
            timers.announce_again(transition)
        case ChildCommand():
            children.on_child_command(transition, input)
        case ChildReport() if input.uid == origin.uid:
            children.on_child_report(transition, input)


def _on_request(transition: Transition, request: Query | Action) -> None:
    if transition.run.origin.saga != request.saga:
        raise _no_run(request)
    if isinstance(request, Query):
        return _watch(transition, request) if request.wait else _report(transition, request)
    if transition.head.following and (request.stop or 0) > transition.head.stops:
        raise _Behind(f'The record of run "{request.id}" has not reached stop {request.stop} yet. Try again.')
    act(transition, request)
    _report(transition, request)


def _watch(transition: Transition, request: Request, existed: bool | None = None) -> None:
    if not request.client:
        return
    watcher = (request.client, request.request)
    if transition.head.status in AT_REST:
        _report(transition, request, existed)
    if watcher not in transition.head.watchers and (
        transition.head.status not in AT_REST or not transition.run.revision
    ):
        transition.head.watchers = (*transition.head.watchers[1 - MAX_WATCHERS :], watcher)


def _report(transition: Transition, request: Request, existed: bool | None = None) -> None:
    if request.client:
        transition.messages.append(
            Answer(client=request.client, request=request.request, run=report(transition.run), existed=existed)
        )
