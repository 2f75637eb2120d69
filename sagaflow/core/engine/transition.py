"""A working copy of one run, and the things that the rules do to it: note, send, stop, resume and end."""

from dataclasses import replace
from typing import Any

from sagaflow.core.definition.run_view import RunData
from sagaflow.core.definition.saga import Saga, Stage
from sagaflow.core.protocol.head import InFlightCall
from sagaflow.core.protocol.keys import child_id, idempotency_key, record_key
from sagaflow.core.protocol.messages import Answer, ChildCommand, Command, Envelope, Event
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.plan import LOCAL, Kind, PlannedStep, StepPolicy
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.secrets import mask
from sagaflow.core.protocol.state import OUTPUT, Entry, Note, Parent, RunState, StepCall, clone
from sagaflow.core.protocol.status import MOVING, NOT_DONE, Cancel, Direction, Failure, Outcome, Reason, Status

FIRST_RESEND = 10.0
LONGEST_RESEND = 6 * 3600.0
MAX_FLAGS = 20


class Transition:
    def __init__(self, saga: Saga[Any] | None, run: RunState, now: float) -> None:
        self.saga = saga
        self.now = now
        head = self.head = clone(run.head)
        head.cursors = head.cursors.copy()
        head.flights = {name: clone(flight) for name, flight in head.flights.items()}
        self.run = RunState(run.origin, head, run.inputs.copy(), run.calls.copy(), run.revision)
        self.entry = Entry()
        self.messages: list[Envelope] = []
        self.parent_is_owed = False
        """A child run reports once, at the end of the turn."""

    def planned(self, name: str) -> PlannedStep:
        step = self.run.origin.plan.find(name)
        assert step
        return step

    def policy(self, name: str) -> StepPolicy:
        step = self.planned(name)
        return step.undo if step.undo and self.head.direction is Direction.UNDO else step.do

    def call(self, name: str) -> StepCall:
        return self.run.calls[name, self.head.direction]

    def stage(self, step: PlannedStep) -> Stage | None:
        """The code for the step, if this process has it."""
        ours = self.saga and self.saga.plan.find(step.name)
        if self.saga and ours and (ours is step or (ours.contract, ours.kind) == (step.contract, step.kind)):
            return self.saga.stages[step.name]
        return None

    def data(self) -> RunData[Any]:
        assert self.saga
        origin, calls = self.run.origin, self.run.calls
        return RunData(origin.id, self.saga.input, origin.input, lambda name: calls.get((name, Direction.DO)))

    def child_of(self, call: StepCall) -> str:
        origin = self.run.origin
        return child_id(origin.id, origin.uid, call.step, self.run.calls[call.step, Direction.DO].failed_round)

    # Recording

    def note(self, event: str, call: StepCall | None = None, text: str | None = None, by: str | None = None) -> None:
        step, direction = (call.step, call.direction) if call else (None, None)
        self.entry.notes.append(Note(self.now, event, step, direction, text, by))

    def record_call(self, call: StepCall) -> StepCall:
        self.run.calls[call.step, call.direction] = call
        self.entry.calls.append(call)
        return call

    def freeze_input(self, name: str, value: Json) -> None:
        self.run.inputs[name] = self.entry.inputs[name] = value

    def mark_ended(self, name: str) -> None:
        """The call in flight has an outcome."""
        del self.head.flights[name]
        self.head.ended += (name,)

    def end_local_call(
        self, name: str, outcome: Outcome, *, result: Json = None, code: str | None = None, message: str | None = None
    ) -> None:
        """End a wait or a sleep."""
        call = clone(self.call(name))
        call.outcome, call.result, call.code, call.message = outcome, result, code, message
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

    def send_first(self, name: str) -> None:
        self._launch(self.record_call(StepCall(name, self.head.direction, self.now)), settle=False)

    def send_again(self, old: StepCall, *, settle: bool = False) -> None:
        """Open a new round, which fences off every command of the rounds before."""
        head, nothing_happened = self.head, old.outcome in NOT_DONE
        call = StepCall(old.step, old.direction, self.now if nothing_happened else old.sent_at, old.round + 1)
        call.failed_round, call.key = old.failed_round, old.key
        # A new round moves a stopped child on to the next, odd, revision. So the report of that stop is stale.
        call.child_revision = old.child_revision and old.child_revision | 1
        if old.outcome is Outcome.FAILED or (nothing_happened and self.planned(old.step).kind is Kind.CHILD):
            call.failed_round, call.key, call.child_revision = old.round, None, None
        head.ended = tuple(name for name in head.ended if name != old.step)
        self._launch(self.record_call(call), settle=settle)

    def settle(self, name: str) -> None:
        if self.planned(name).kind in LOCAL:
            self.end_local_call(name, Outcome.BLOCKED)
        else:
            self._launch(self.call(name), settle=True)

    def hold(self, name: str) -> None:
        """Ask the participant not to move a choreographed run on. If the chain gets there first, the run resumes."""
        self.messages.append(replace(self._command(self.planned(name), self.call(name), False), hold=True))

    def _launch(self, call: StepCall, *, settle: bool) -> None:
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
        self.note("settling" if settle else "sent", call, text)
        self.send(name)

    def send(self, name: str) -> None:
        """Send what is in flight. The wait for the next copy triples, so a slow queue gets only a few."""
        step, call, flight = self.planned(name), self.call(name), self.head.flights[name]
        make = self._child_command if step.kind is Kind.CHILD else self._command
        self.messages.append(make(step, call, flight.settling))
        self.wait_for_reply(name, min(3 * flight.resend_in, LONGEST_RESEND))

    def wait_for_reply(self, name: str, resend_in: float = 0, *, after: float = 0) -> None:
        flight = self.head.flights[name]
        flight.resend_in = resend_in or min(FIRST_RESEND, self.policy(name).deadline / 3)
        flight.wake_at = self.now + after + flight.resend_in
        if flight.deadline_at is not None and self.head.status in MOVING:
            flight.wake_at = min(flight.wake_at, flight.deadline_at)

    def restart_timers(self) -> None:
        """For calls that were in flight while this run's clock stood still."""
        for name, flight in self.head.flights.items():
            if flight.deadline_at is not None and self.planned(name).kind not in LOCAL:
                flight.deadline_at = self.now + self.policy(name).deadline
                self.wait_for_reply(name)

    def _command(self, step: PlannedStep, call: StepCall, settle: bool) -> Command:
        origin, policy = self.run.origin, self.policy(call.step)
        command = Command(
            saga=origin.saga,
            id=origin.id,
            uid=origin.uid,
            contract=step.contract,
            step=call.step,
            direction=call.direction,
            round=call.round,
            settle=settle,
            sent_at=call.sent_at,
            failed_round=call.failed_round,
            deadline=policy.deadline,
            retry=policy.retry,
            keep=step.keep is not None,
            input=self.run.input_of(call.step),
            correlation_id=origin.correlation_id,
            trace=origin.trace,
            context=origin.context,
        )
        if call.direction is Direction.UNDO:
            action = self.run.calls[call.step, Direction.DO]
            command.result = action.result
            command.action_key = action.key or idempotency_key(
                record_key(origin.uid, call.step, Direction.DO), action.failed_round
            )
        return command

    def _child_command(self, step: PlannedStep, call: StepCall, settle: bool) -> ChildCommand:
        origin = self.run.origin
        return ChildCommand(
            saga=step.contract,
            id=self.child_of(call),
            parent=Parent(origin.saga, origin.id, origin.uid, call.step),
            version=step.version or 1,
            direction=call.direction,
            round=call.round,
            settle=settle,
            input=self.run.input_of(call.step),
            labels=origin.labels,
            correlation_id=origin.correlation_id or origin.id,
            trace=origin.trace,
            context=origin.context,
        )

    # Coming to rest

    def stop(self, reason: Reason, failure: Failure) -> None:
        head = self.head
        head.stops += 1
        head.stop_event = f"stop-{head.hops or 0:x}-{head.stops:x}"
        head.status, head.reason, head.failure, head.check_at = Status.STOPPED, reason, failure, None
        self._keep_locks(exclusive=True)
        self.entry.notes.append(Note(self.now, "stopped", failure.step, head.direction, reason.value))
        self.announce_rest()

    def resume(self, *, retry: bool = False) -> None:
        """`advance` does the rest, once the run has its locks."""
        head = self.head
        if head.status is Status.STOPPED:
            head.watchers, head.resuming, self.parent_is_owed = (), "retry" if retry else "onward", True
        if head.queued is not None:
            self._keep_locks(exclusive=True)
        head.status = Status.RUNNING if head.direction is Direction.DO else Status.COMPENSATING
        head.reason = head.failure = None

    def finish_resuming(self) -> bool:
        """Start the timers afresh if the run's clock has stood still. Returns whether a retry is to be carried out."""
        resuming, self.head.resuming = self.head.resuming, None
        if resuming:
            self.restart_timers()
        return resuming == "retry"

    def end(self, status: Status, text: str | None = None) -> None:
        self.head.status, self.head.reason = status, None
        self._keep_locks(exclusive=False)
        self.note(status.value, text=text)
        self.announce_rest()

    def _keep_locks(self, *, exclusive: bool) -> None:
        """Leave every line, and give up the slots. Exclusive locks that it has got may be kept."""
        head = self.head
        if head.locks:
            kept = (lock for lock in head.locks if exclusive and lock.limit is None and lock.epoch != head.queued)
            head.locks, head.queued, head.lock_until = tuple(kept) or None, None, None

    def announce_rest(self) -> None:
        """Tell clients, subscribers and any parent that the run is at rest."""
        self.tell_watchers()
        self.parent_is_owed = True
        origin, head = self.run.origin, self.head
        failure = head.failure or head.cause
        data = {"saga": origin.saga, "run_id": origin.id, "version": origin.version, "labels": origin.labels}
        data |= {"failure": failure and vars(failure).copy(), "reason": head.reason and head.reason.value}
        event = Event(
            name=f"Run{head.status.title()}",
            id=f"{origin.uid[:40]}-{head.stop_event if head.status is Status.STOPPED else head.status}",
            at=self.now,
            correlation_id=origin.correlation_id or origin.id,
            trace=origin.trace,
            context=origin.context,
            causation_id=origin.id,
            data={**data, "output": mask(self.run.inputs.get(OUTPUT), origin.plan.secrets)},
        )
        self.messages.append(event)

    def tell_watchers(self) -> None:
        if self.head.watchers:
            run = report(self.run)
            self.messages += [Answer(client=c, request=r, run=run) for c, r in self.head.watchers]
