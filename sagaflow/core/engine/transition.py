"""A change to one run while the rules are working it out, and the basic things that they can do to the run."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Literal, NamedTuple

from sagaflow.core.definition.run_view import RunData
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.saga_parts import SagaParts, Stage
from sagaflow.core.definition.step import Signal, Step
from sagaflow.core.engine import outgoing
from sagaflow.core.engine.backlog import Backlogs
from sagaflow.core.protocol.evidence import REWOUND, Evidence
from sagaflow.core.protocol.head import Head, InFlightCall
from sagaflow.core.protocol.messages import Action, Answer, Envelope, MarkerQueue, Query, Reply, Start
from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta
from sagaflow.core.protocol.plan import LOCAL, Kind, PlannedStep, StepPolicy
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.secrets import Hide
from sagaflow.core.protocol.state import Entry, Note, Origin, RunState, StepCall
from sagaflow.core.protocol.status import (
    MOVING,
    NOT_DONE,
    STATUS_CHANGES,
    Cancel,
    Direction,
    Failure,
    Outcome,
    Reason,
    Status,
)
from sagaflow.core.values.provenance import Provenance

FIRST_RESEND = 10.0
LONGEST_RESEND = 6 * 3600.0
MAX_FLAGS = 20
PLACE_GAP = 1e-6
"""Between the places of commands that one run sends at once, so that one of them is the last in their queue."""


class CodeError(NamedTuple):
    """An exception from a saga's own code, such as a builder, which the process is to report."""

    saga: str
    run_id: str
    step: str
    error: BaseException
    hide: Hide | None
    """Masks the run's secrets in a text, if it has any."""


class Transition:
    """It holds a working copy of the run, the journal entry that the change adds, and the messages that it sends."""

    def __init__(self, saga: Saga[Any] | None, run: RunState, now: float, mode: "Mode | None" = None) -> None:
        self.saga = saga
        """None if this process lacks the run's version."""
        self.now = now
        self.mode = mode or Mode()
        head = self.head = copy(run.head)
        head.cursors = head.cursors.copy()
        head.flights = {name: copy(flight) for name, flight in head.flights.items()}
        self.run = run.copy_with(head)
        self.entry = Entry()
        self.messages: list[Envelope] = []
        self.errors: list[CodeError] = []
        self.backlogs: Backlogs = {}
        self.reports_to_parent = False
        """Whether to send the run's parent a report once every input has been applied."""

    # Looking things up. `name` is that of a step, or of one item of a step, as in "shop.reserve[3]".

    def planned(self, name: str) -> PlannedStep:
        step = self.run.origin.plan.find(name)
        assert step
        return step

    def policy(self, name: str) -> StepPolicy:
        return self.planned(name).policy(undo=self.head.direction is Direction.UNDO)

    def call(self, name: str) -> StepCall:
        return self.run.calls[name, self.head.direction]

    def stage(self, step: PlannedStep) -> Stage | None:
        """The user's code for the step, if this process has it."""
        ours = self.saga and self.saga.plan.find(step.name)
        if self.saga and ours and (ours is step or (ours.contract, ours.kind) == (step.contract, step.kind)):
            return self.saga.stages[step.name]
        return None

    def source(self, name: str) -> "Step[Any, Any] | SagaParts | Signal[Any] | None":
        """What has the step's models, if this process has it."""
        return stage.source if (stage := self.stage(self.planned(name))) else None

    def data(self, provenance: Provenance | None = None) -> RunData[Any]:
        """The run as the user's functions see it."""
        assert self.saga
        origin, calls = self.run.origin, self.run.calls
        input = Encoded(origin.input, origin.input_meta)
        return RunData(origin.id, self.saga.input, input, lambda name: calls.get((name, Direction.DO)), provenance)

    def child_of(self, call: StepCall) -> str:
        return self.run.child_id(call.step)

    # Recording

    def note(self, event: str, call: StepCall | None = None, text: str | None = None, by: str | None = None) -> None:
        """Add a line to the run's history."""
        step, direction = (call.step, call.direction) if call else (None, None)
        self.entry.notes.append(Note(self.now, event, step, direction, text, by))

    def record_call(self, call: StepCall) -> StepCall:
        self.run.calls[call.step, call.direction] = call
        self.entry.calls.append(call)
        return call

    def freeze_input(self, name: str, data: Json, meta: Meta | None = None) -> None:
        self.run.inputs[name] = self.entry.inputs[name] = data
        self._freeze_meta(name, meta)

    def freeze_items(self, name: str, items: list[Encoded]) -> None:
        self.freeze_input(name, [item.data for item in items])
        for index, item in enumerate(items):
            self._freeze_meta(f"{name}[{index}]", item.meta)

    def replace_step_input(self, name: str, input: Encoded) -> None:
        step, _, index = name.partition("[")
        if not index:
            return self.freeze_input(name, *input)
        items = list(self.run.inputs[step])
        items[int(index[:-1])] = input.data
        self.freeze_input(step, items)
        self._freeze_meta(name, input.meta)

    def _freeze_meta(self, name: str, meta: Meta | None) -> None:
        if meta or name in self.run.metas:
            self.entry.metas = self.entry.metas or {}
            self.run.metas[name] = self.entry.metas[name] = meta or NO_META

    def replace_input(self, input: Encoded) -> None:
        """Store the run's input again, with more in it. What the caller sent is kept, to recognise a repeat."""
        origin = self.run.origin = self.entry.origin = copy(self.run.origin)
        origin.sent_input = origin.input if origin.sent_input is None else origin.sent_input
        origin.input, origin.input_meta = input

    def record_request(self, request: str) -> None:
        self.run.requests[request] = None
        self.entry.requests = [*(self.entry.requests or ()), request]

    def record_evidence(self, found: Evidence) -> bool:
        """Return False if the run has this already, or something later."""
        old = self.run.evidence_of(found.step, found.direction)
        if old and (old.round, old.outcome is not None) >= (found.round, found.outcome is not None):
            return False
        self.run.add_evidence([found])
        self.entry.evidence = self.entry.evidence or []
        self.entry.evidence.append(found)
        self.entry.notes.append(Note(self.now, "evidence", found.step, found.direction, found.outcome or "begun"))
        return True

    def replace_lost_origin(self, origin: Origin) -> None:
        self.run.origin = self.entry.origin = origin
        self.head.lost = None
        self.note("started", text="again, which gives the lost run its input")

    def mark_ended(self, name: str) -> None:
        """The call has an outcome now, so it is no longer in flight."""
        del self.head.flights[name]
        self.head.ended += (name,)

    def end_local_call(
        self,
        name: str,
        outcome: Outcome,
        *,
        result: Encoded | None = None,
        code: str | None = None,
        message: str | None = None,
    ) -> None:
        """End a wait or a sleep."""
        call = copy(self.call(name))
        call.outcome, call.code, call.message = outcome, code, message
        call.result, call.result_meta = result or Encoded()
        self.note(outcome.value, self.record_call(call), message)
        self.mark_ended(name)

    def flag(self, call: StepCall | None, text: str) -> None:
        if text not in self.head.flags and len(self.head.flags) < MAX_FLAGS:
            self.head.flags += (text,)
            self.note("flagged", call, text)

    def refuse_cancel(self, why: str) -> None:
        self.head.cancel, self.head.cause = Cancel.REFUSED, None
        self.note("cancel_refused", text=why)

    # Sending

    def send_first(self, name: str, *, settle: bool = False) -> None:
        call = StepCall(name, self.head.direction, self.now)
        if before := self.run.evidence_of(name, call.direction):
            # Its participant would drop an earlier round, and would run a failed step again in a later one.
            call.round, call.failed_round = before.round, before.failed_round
            call.sent_at = self.run.origin.started_at
        self._launch(self.record_call(call), settle=settle)

    def send_new_round(self, old: StepCall, *, settle: bool = False) -> None:
        """Send the call in a new round, after which its participant drops the commands of earlier rounds."""
        nothing_happened = old.outcome in NOT_DONE and not old.doubt
        call = StepCall(old.step, old.direction, self.now if nothing_happened else old.sent_at, old.round + 1)
        call.failed_round, call.key = old.failed_round, old.key
        # A new round resumes a stopped child, so its report of that stop is out of date. A stopped child's reports
        # have an even revision, and its next has the odd number after that (see `outgoing.report_to_parent`).
        call.child_revision = old.child_revision and old.child_revision | 1
        if nothing_happened and (old.outcome is Outcome.FAILED or self.planned(old.step).kind is Kind.CHILD):
            call.failed_round, call.key, call.child_revision = old.round, None, None
        self.send_again(call, settle=settle)

    def send_again(self, call: StepCall, *, settle: bool = False) -> None:
        """Replace a call that is in flight, or whose outcome the run has not acted on."""
        self.head.ended = tuple(name for name in self.head.ended if name != call.step)
        self._launch(self.record_call(call), settle=settle)

    def settle(self, name: str) -> None:
        """Ask what became of a call in flight, and block it if it has not begun."""
        if self.planned(name).kind in LOCAL:
            self.end_local_call(name, Outcome.BLOCKED)
        else:
            self._launch(self.call(name), settle=True)

    def _launch(self, call: StepCall, *, settle: bool) -> None:
        """Put the call in flight, with fresh timers."""
        step, name = self.planned(call.step), call.step
        flight = self.head.flights[name] = InFlightCall(settling=settle)
        text = f"round {call.round}" if call.round > 1 else None
        if step.kind in LOCAL:
            until = self.run.inputs[name] if step.kind is Kind.SLEEP else step.timeout and self.now + step.timeout
            flight.deadline_at = flight.wake_at = until
            return self.note("waiting", call, text)
        if step.kind is Kind.CHILD:
            text = f'child run "{self.child_of(call)}"'
        else:
            flight.deadline_at = self.now + self.policy(name).deadline
            flight.queued_at = self.now + PLACE_GAP * len(self.messages)
        self.note("settling" if settle else "sent", call, text)
        self.send(name)

    def send(self, name: str) -> None:
        """Send a copy of a call in flight. The wait before the next copy triples, so a slow queue gets only a few."""
        step, flight = self.planned(name), self.head.flights[name]
        make = outgoing.child_command if step.kind is Kind.CHILD else outgoing.command
        self.messages.append(make(self.run, step, self.call(name), settle=flight.settling))
        self.set_resend_timer(name, min(3 * flight.resend_in, LONGEST_RESEND))

    def set_resend_timer(self, name: str, resend_in: float = 0, *, after: float = 0) -> None:
        """With no `resend_in`, the wait is that of a first copy. It begins `after` seconds from now."""
        flight = self.head.flights[name]
        flight.resend_in = resend_in or min(FIRST_RESEND, self.policy(name).deadline / 3)
        flight.wake_at = self.now + after + flight.resend_in
        if flight.deadline_at is not None and self.head.status in MOVING:
            flight.wake_at = min(flight.wake_at, flight.deadline_at)

    def repeat(self, name: str) -> None:
        """Send a call in flight as if for the first time, because its command may be gone."""
        flight = self.head.flights[name]
        if flight.deadline_at is not None:
            flight.deadline_at = max(flight.deadline_at, self.now + self.policy(name).deadline)
            flight.queued_at = self.now + PLACE_GAP * len(self.messages)
        flight.resend_in, flight.requeued_at, flight.held_back = 0, None, None
        self.send(name)

    def restart_timers(self) -> None:
        """Give each command in flight its whole deadline again."""
        for name, flight in self.head.flights.items():
            if flight.deadline_at is not None and self.planned(name).kind not in LOCAL:
                flight.deadline_at = self.now + self.policy(name).deadline
                self.set_resend_timer(name)

    # Changing the status

    def set_status(self, status: Status) -> None:
        """The only place where a run's status changes."""
        if status is not (old := self.head.status) and (old, status) not in STATUS_CHANGES:
            raise AssertionError(f'Run "{self.run.origin.id}" is {old}, and cannot become {status}.')
        self.head.status = status

    def stop(self, reason: Reason, failure: Failure) -> None:
        head = self.head
        self.set_status(Status.STOPPED)
        head.name_stop()
        head.reason, head.failure, head.check_at = reason, failure, None
        self._release_locks(keep_exclusive=True)
        self.entry.notes.append(Note(self.now, "stopped", failure.step, head.direction, reason.value))
        self._announce_rest()

    def resume(self, *, retry: bool = False) -> None:
        """Set the run moving in its present direction. `advance` then takes its locks and calls `finish_resuming`."""
        head = self.head
        was_rewound = head.failure is not None and head.failure.code == REWOUND
        if head.status is Status.STOPPED:
            retry = retry and not was_rewound  # Its calls have been made already, and need no new round.
            head.watchers, head.resuming, self.reports_to_parent = (), "retry" if retry else "onward", True
        if head.queued is not None:
            self._release_locks(keep_exclusive=True)
        self.set_status(Status.RUNNING if head.direction is Direction.DO else Status.COMPENSATING)
        head.reason = head.failure = None
        for name in head.flights if was_rewound else ():
            if self.planned(name).kind not in LOCAL:
                self.repeat(name)

    def finish_resuming(self) -> bool:
        """Restart the timers if the run has just resumed. Return whether a retry resumed it."""
        resuming, self.head.resuming = self.head.resuming, None
        if resuming:
            self.restart_timers()
        return resuming == "retry"

    def end(self, status: Status, text: str | None = None, *, keep_locks: bool = False) -> None:
        """With `keep_locks`, it only leaves any line that it is in, and `orphans` frees the locks later."""
        self.set_status(status)
        self.head.reason = None
        if not keep_locks or self.head.queued is not None:
            self._release_locks(keep_exclusive=keep_locks)
        self.note(status.value, text=text)
        self._announce_rest()

    def _release_locks(self, *, keep_exclusive: bool) -> None:
        """Leave every line, and give up every lock but the exclusive ones that are held and are to be kept."""
        head = self.head
        if head.locks:
            held = (lock for lock in head.locks if lock.limit is None and lock.epoch != head.queued)
            head.locks = (tuple(held) or None) if keep_exclusive else None
            head.queued = head.lock_until = None

    def _announce_rest(self) -> None:
        """Tell waiting clients, subscribers and any parent that the run has stopped or ended."""
        self.answer_watchers()
        self.reports_to_parent = True
        self.messages.append(outgoing.rest_event(self.run, self.now))

    def answer_watchers(self) -> None:
        if self.head.watchers:
            run = report(self.run)
            self.messages += [Answer(client=c, request=r, run=run) for c, r in self.head.watchers]


class Mode:
    """Every point at which the rules differ for a run that the orchestrator does not drive by itself.

    These defaults suit orchestrated runs. `core.choreography` has subclasses, which act as this class does for any
    run that is not choreographed. The engine knows no more of it than this.
    """

    receipt_queue: Literal["requests", "starts"] = "requests"
    """Where a caller says that it has been told of a refusal."""

    def redirect(self, versions: Mapping[int, Saga[Any]], start: Start, origin: Origin) -> Start | None:
        """The start to send on, if another kind of process must record this run."""
        return None

    def adopt(self, reply: Reply) -> RunState | None:
        """The run to record, if a reply is the first that this process hears of it."""
        return None

    def must_find_run(self, query: Query) -> bool:
        """Whether it is an error that the run which a query names has no record."""
        return True

    def before_reply(self, transition: Transition, reply: Reply) -> None:
        """Called with every reply that names the run's id, before the rules see it."""

    def before_action(self, transition: Transition, action: Action) -> None:
        """It may refuse the action."""

    def after_outcome(self, transition: Transition, call: StepCall) -> None:
        """Called when a participant, or a person's `resolve`, has given the run an outcome to act on."""

    def after_deadline(self, transition: Transition, name: str) -> None:
        """Called when the run has stopped for a silent call, and is not going to settle it."""

    def settles_before_retry(self, head: Head) -> bool:
        """Whether a retry must first ask what became of a call, and not simply send it again."""
        return False

    def reply_queue(self, head: Head) -> MarkerQueue:
        """The queue in which replies for this run wait."""
        return "replies"
