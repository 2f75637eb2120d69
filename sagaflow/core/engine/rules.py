"""The one function that moves runs: `apply(definitions, run, inputs, now, ...)`.

It is pure. The caller stores the new head, the journal entry and any outbox rows in one write, and only then sends
any message.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from sagaflow.core.definition.app import Definitions, find_saga
from sagaflow.core.engine import (
    backlog,
    children,
    clock_errors,
    evidence,
    locks,
    orphans,
    outgoing,
    rewinds,
    starts,
    timers,
)
from sagaflow.core.engine.actions import act
from sagaflow.core.engine.advance import advance
from sagaflow.core.engine.replies import on_reply
from sagaflow.core.engine.transition import CodeError, Mode, Transition
from sagaflow.core.protocol.errors import Conflict, InvalidInput, NotFound, Refused, SagaflowError
from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.messages import (
    Action,
    Answer,
    ChildCommand,
    ChildReport,
    Command,
    Envelope,
    Marker,
    Query,
    Reply,
    Request,
    Start,
    Verb,
)
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import Entry, RunState
from sagaflow.core.protocol.status import AT_REST

MAX_WATCHERS = 16
"""How many waiting clients a run remembers. One that is pushed out asks again, as all clients do from time to time."""


@dataclass(frozen=True)
class Wake:
    """The run's `wake_at` may have come."""


@dataclass(frozen=True)
class Grant:
    """The run is at the front of the line for each lock of this epoch."""

    epoch: int


Message: TypeAlias = Start | Query | Action | Reply | Marker | ChildCommand | ChildReport
RunInput: TypeAlias = Message | Wake | Grant | Evidence


class Behind(SagaflowError):
    """The stored run has not caught up with what the caller knows of it, so the caller should ask again."""


_ERRORS: dict[type, Literal["conflict", "invalid", "not_found", "refused", "behind"]] = {
    Conflict: "conflict",
    InvalidInput: "invalid",
    NotFound: "not_found",
    Refused: "refused",
    Behind: "behind",
}


class Refusal(NamedTuple):
    request: Start | Action
    answer: Answer


@dataclass
class TransitionResult:
    run: RunState | None
    """The run afterwards. Its head says when to wake it next."""
    changed: bool = False
    entry: Entry | None = None
    messages: list[Envelope] = field(default_factory=list)
    """Everything to send."""
    rejected: list[tuple[Envelope, str]] = field(default_factory=list)
    """Messages to keep as dead letters, each with the reason."""
    refusals: list[Refusal] = field(default_factory=list)
    """Requests to store and only then to answer. Each becomes a dead letter unless its caller sends a receipt."""
    errors: Sequence[CodeError] = ()
    news: list[backlog.News] = field(default_factory=list)
    """What the inputs showed of the queues of commands, to add to the `backlogs` of later calls."""
    is_behind: bool = False
    """An input was evidence of a call that the run lacks."""


def apply(
    definitions: Definitions,
    run: RunState | None,
    inputs: Iterable[RunInput],
    now: float,
    uid: str,
    mode: Mode | None = None,
    backlogs: backlog.Backlogs | None = None,
    eras: Mapping[str, float] | None = None,
) -> TransitionResult:
    """Apply inputs that all name one run id. `uid` is used if they create the run.

    `eras` has the time at which each saga's present era began. See `rewinds`.
    """
    result, mode = TransitionResult(run), mode or Mode()
    transition = Transition(find_saga(definitions, run.origin), run, now, mode) if run else None
    if transition:
        clock_errors.bring_back(transition)
    for input in inputs:
        try:
            if transition is None:
                transition = _create(definitions, input, now, uid, mode, result)
            elif transition.head.lost and getattr(input, "saga", None) == transition.run.origin.saga:
                _on_input_when_lost(definitions, transition, input)
            elif isinstance(input, Start):
                starts.check_repeat(transition.saga, transition.run.origin, input)
            if transition:
                if eras and not isinstance(input, Evidence):
                    rewinds.repeat_commands(transition, eras.get(transition.run.origin.saga, 0))
                transition.backlogs = backlogs or {}
                _on_input(transition, input, result)
        except (Conflict, InvalidInput, NotFound, Refused, Behind) as error:
            refuse(result, input, error, mode)
        if transition:
            orphans.after_input(transition)
            timers.schedule(transition)
    if transition:
        _finish(transition, result, eras.get(transition.run.origin.saga) if eras else None)
    return result


def _finish(transition: Transition, result: TransitionResult, era: float | None) -> None:
    entry, before = transition.entry, result.run
    result.entry = entry if entry.notes or entry.calls or entry.inputs or entry.origin or entry.requests else None
    if before is None or result.entry or transition.head != before.head:
        transition.head.updated_at = transition.now
        transition.run.revision += 1
        result.run, result.changed = transition.run, True
        result.news += timers.tails(transition)
    result.messages += transition.messages
    result.errors = transition.errors
    if transition.reports_to_parent and (parent := transition.run.origin.parent):
        result.messages.append(news := outgoing.report_to_parent(transition.run, parent))
        if transition.head.orphaned and orphans.has_rested(transition):
            news.rested = transition.head.parent_round
    for message in result.messages:  # This is how their receivers know the messages of a history that is lost.
        if type(message) is Command:
            message.era = era
        elif era and isinstance(message, ChildCommand | ChildReport):
            message.sent_at = transition.now


def refuse(result: TransitionResult, input: RunInput, error: SagaflowError, mode: Mode) -> None:
    """Tell the caller. Keep a message that carries data, unless its caller is known to have been told.

    An action from a caller's transaction is kept too, since nobody can be told. Other actions are refused because
    the run has moved on, and its history shows that.
    """
    is_signal = isinstance(input, Action) and input.verb is Verb.SIGNAL
    is_committed = isinstance(input, Action) and input.committed
    is_kept = is_signal or is_committed or isinstance(input, Reply) or (isinstance(input, Start) and not input.probe)
    if isinstance(input, Start | Query | Action) and input.client:
        answer = Answer(client=input.client, request=input.request, error=_ERRORS[type(error)], message=str(error))
        if is_kept and input.awaited and not isinstance(input, Query):
            answer.receipt = mode.receipt_queue
            return result.refusals.append(Refusal(input, answer))
        result.messages.append(answer)
        is_kept = is_kept and isinstance(
            input, Start
        )  # A client that sends no receipts still waits for a signal's answer.
    if is_kept and isinstance(input, Reply | Start | Action):
        result.rejected.append((input, str(error)))


def _create(
    definitions: Definitions, input: RunInput, now: float, uid: str, mode: Mode, result: TransitionResult
) -> Transition | None:
    """Handle an input for an id that has no run. Return the new run's first transition, if the input makes one."""
    match input:
        case Start() if not input.probe:
            if not definitions.get(input.saga):
                raise NotFound(f'This orchestrator has no saga "{input.saga}". Check the name and the namespace.')
            origin = starts.origin_for(definitions[input.saga], input, now, uid)
            if redirected := mode.redirect(definitions[input.saga], input, origin):
                result.messages.append(redirected)
                return None
            transition = starts.create(find_saga(definitions, origin), origin, now, mode)
            starts.begin(transition)
            return transition
        case ChildCommand():
            return children.create_child(definitions, input, now, uid, mode)
        case Reply() if run := mode.adopt(input):
            transition = Transition(find_saga(definitions, run.origin), run, now, mode)
            transition.entry.origin = run.origin
            return transition
        case Evidence():
            return rewinds.record_again(definitions, input, now, mode)
        case Action():
            raise _no_run(input)
        case Query() if mode.must_find_run(input):
            raise _no_run(input)
    return None


def _on_input_when_lost(definitions: Definitions, transition: Transition, input: RunInput) -> None:
    if isinstance(input, Start):
        rewinds.take_start(definitions, transition, input)
    elif isinstance(input, ChildCommand):
        children.take_command(definitions, transition, input)


def _no_run(request: Query | Action) -> NotFound:
    return NotFound(f'Saga "{request.saga}" has no run "{request.id}". Check the id and the namespace.')


def _on_input(transition: Transition, input: RunInput, result: TransitionResult) -> None:
    # An id can be used again after its run is pruned. The uid tells this run from such an earlier one.
    origin = transition.run.origin
    match input:
        case Reply():
            if input.uid == origin.uid:  # This is first, because a hop replaces the call that it answers.
                result.news += backlog.sighting_in(transition.run, input, transition.now)
            transition.mode.before_reply(transition, input)
            if input.uid == origin.uid:
                on_reply(transition, input)
        case Start():
            existed = True if transition.run.revision else None
            if input.client and transition.head.status not in AT_REST:
                result.messages.append(Answer(client=input.client, request=input.request, existed=existed))
            _answer_at_rest(transition, input, existed)
        case Query() | Action() if input.saga != origin.saga:
            raise _no_run(input)
        case Query() if input.wait:
            _answer_at_rest(transition, input)
        case Query():
            _answer_now(transition, input)
        case Action():
            transition.mode.before_action(transition, input)
            act(transition, input)
            _answer_now(transition, input)
        case Wake():
            timers.on_wake(transition)
        case Marker() if input.uid == origin.uid:
            timers.on_marker(transition, input)
        case Grant() if locks.on_grant(transition, input.epoch):
            advance(transition)
        case Evidence():
            rewinds.on_evidence(transition, input)
            result.is_behind |= not evidence.is_known(transition.run, input)
        case ChildCommand():
            children.on_child_command(transition, input)
        case ChildReport() if input.uid == origin.uid:
            children.on_child_report(transition, input)
            orphans.on_child_report(transition, input)


def _answer_at_rest(transition: Transition, request: Request, existed: bool | None = None) -> None:
    """Answer now if the run is stopped or final. Otherwise remember the client, to answer it then."""
    if not request.client:
        return
    head, watcher = transition.head, (request.client, request.request)
    if head.status in AT_REST:
        _answer_now(transition, request, existed)
    # A new run remembers its starter even at rest, so that a participant that replays its first hop can answer again.
    is_new = not transition.run.revision
    if watcher not in head.watchers and (head.status not in AT_REST or is_new):
        head.watchers = (*head.watchers[1 - MAX_WATCHERS :], watcher)


def _answer_now(transition: Transition, request: Request, existed: bool | None = None) -> None:
    if request.client:
        run = report(transition.run)
        transition.messages.append(Answer(client=request.client, request=request.request, run=run, existed=existed))
