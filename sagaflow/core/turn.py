"""How a run moves on from what is known, and the commands that it sends.

- One call is in flight at a time: actions in order, compensations in reverse.
- Only a step that is known to be done is compensated. Doubt stops the run.
- Once an irreversible step is done, nothing rolls the run back.
- A cancel is decided only when the outcome of the call in flight is known.
"""

from typing import Any

from sagaflow.core.keys import idempotency_key, record_key
from sagaflow.core.limits import describe
from sagaflow.core.messages import Answer, Command, Envelope
from sagaflow.core.saga import Saga, Stage
from sagaflow.core.state import (
    IN_DOUBT,
    NOT_DONE,
    Call,
    Cancel,
    Direction,
    Entry,
    Failure,
    Note,
    Outcome,
    Patience,
    PlannedStep,
    Reason,
    RunState,
    Status,
    clone,
)
from sagaflow.core.view import RunData, report

FIRST_RESEND = 10.0
LONGEST_RESEND = 6 * 3600.0
CODE_RECHECK = 1.0

_REASONS = {
    Outcome.FAILED: Reason.FAILED,
    Outcome.ERRORED: Reason.ERROR,
    Outcome.INVALID: Reason.DEFINITION_ERROR,
    Outcome.UNKNOWN: Reason.UNKNOWN,
    Outcome.FORGOTTEN: Reason.UNKNOWN,
}


class Turn:
    """A working copy of one run, with what its changes have sent and noted so far."""

    def __init__(self, saga: Saga[Any] | None, run: RunState, now: float) -> None:
        self.saga = saga
        self.now = now
        self.head = clone(run.head)
        self.run = RunState(run.origin, self.head, run.inputs.copy(), run.calls.copy(), run.revision)
        self.entry = Entry()
        self.messages: list[Envelope] = []

    @property
    def step(self) -> PlannedStep:
        return self.run.origin.plan.steps[self.head.position]

    @property
    def patience(self) -> Patience:
        step = self.step
        return step.undo if step.undo and self.head.direction is Direction.UNDO else step.do

    @property
    def in_flight(self) -> bool:
        call = self.run.call
        return call is not None and call.outcome is None

    def stage(self) -> Stage | None:
        """The code for the current step, if this process has it."""
        stage = self.saga.stages.get(self.step.name) if self.saga else None
        return stage if stage and stage.step.contract == self.step.contract else None

    def note(self, event: str, call: Call | None = None, text: str | None = None, by: str | None = None) -> None:
        step, direction = (call.step, call.direction) if call else (None, None)
        self.entry.notes.append(Note(self.now, event, step, direction, text, by))

    def put(self, call: Call) -> Call:
        self.run.calls[call.step, call.direction] = call
        self.entry.calls.append(call)
        return call

    # Moving on

    def go_on(self) -> None:
        """Act on the current call's outcome, until something is in flight or the run is at rest."""
        call = self.run.call
        if call and call.outcome in IN_DOUBT:
            self.stop_at(call)
        elif self.head.cancel is Cancel.REQUESTED and self.head.direction is Direction.DO:
            self._decide_cancel()
        elif call is None or call.outcome is Outcome.DONE:
            self._next_action(call) if self.head.direction is Direction.DO else self._next_compensation()
        elif call.outcome is Outcome.BLOCKED:
            self.send_again(call)
        elif self.rolls_back(call):
            self._roll_back(failure_of(call))
        else:
            self.stop_at(call)

    def rolls_back(self, call: Call) -> bool:
        """Whether the saga's policy answers this outcome with a rollback."""
        plan = self.run.origin.plan
        if call.direction is Direction.UNDO or self.run.point_of_no_return():
            return False
        if call.outcome is Outcome.FAILED:
            return plan.on_failure == "compensate"
        return call.outcome in (Outcome.ERRORED, Outcome.UNKNOWN) and plan.on_error == "compensate"

    def refuse_cancel(self, why: str) -> None:
        self.head.cancel, self.head.cause = Cancel.REFUSED, None
        self.note("cancel_refused", text=why)

    def _decide_cancel(self) -> None:
        if step := self.run.point_of_no_return():
            self.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')
            self.go_on()
        else:
            self._roll_back(self.head.cause)

    def _next_action(self, done: Call | None) -> None:
        try:
            if done:
                if not (stage := self._stage_or_wait()):
                    return
                stage.step.result.decode(done.result)
                if self.head.position + 1 == len(self.run.origin.plan.steps):
                    return self.end(Status.COMPLETED)
                self.head.position += 1
            if not (stage := self._stage_or_wait()) or not self.saga:
                return
            origin = self.run.origin
            data = RunData(origin.id, self.saga.input, origin.input, self._done_call)
            built = stage.step.input.encode(stage.build(data))
        except (Exception, SystemExit) as error:
            failure = Failure(self.step.name, Reason.DEFINITION_ERROR.value, describe(error))
            return self.stop(Reason.DEFINITION_ERROR, failure)
        self.run.inputs[self.step.name] = self.entry.inputs[self.step.name] = built
        self._send_first()

    def _done_call(self, step: str) -> Call | None:
        return self.run.calls[step, Direction.DO] if self.run.is_done(step) else None

    def _stage_or_wait(self) -> Stage | None:
        if (stage := self.stage()) is None:
            self.head.wake_at = self.now + CODE_RECHECK  # An orchestrator that has the code takes it from here.
        return stage

    def _roll_back(self, cause: Failure | None) -> None:
        self.head.status, self.head.direction, self.head.cause = Status.COMPENSATING, Direction.UNDO, cause
        self.note("rolling_back")
        self._next_compensation()

    def _next_compensation(self) -> None:
        while step := self.run.step:
            if self.run.is_done(step.name) and not step.keep and not self.run.is_done(step.name, Direction.UNDO):
                return self._send_first()
            self.head.position -= 1
        self.end(Status.COMPENSATED)

    # Sending

    def _send_first(self) -> None:
        self.note("sent", self.put(Call(self.step.name, self.head.direction, self.now)))
        self.launch(settle=False)

    def send_again(self, old: Call, *, settle: bool = False) -> None:
        """Open a new round, which fences off every command of the rounds before."""
        sent_at = self.now if old.outcome in NOT_DONE else old.sent_at
        key = None if old.outcome is Outcome.FAILED else old.key
        call = self.put(Call(old.step, old.direction, sent_at, old.round + 1, old.failed_round, key=key))
        self.note("settling" if settle else "sent", call, f"round {call.round}")
        self.launch(settle=settle)

    def settle(self) -> None:
        self.note("settling", self.run.call)
        self.launch(settle=True)

    def launch(self, *, settle: bool) -> None:
        self.head.settling, self.head.excused = settle, False
        self.head.deadline_at = self.now + self.patience.deadline
        self.head.resend_in = 0
        self.send()

    def send(self) -> None:
        """Send what is in flight. The wait for the next copy triples, so a slow queue gets only a few."""
        origin, head, step, patience = self.run.origin, self.head, self.step, self.patience
        call = self.run.calls[step.name, head.direction]
        command = Command(
            saga=origin.saga,
            id=origin.id,
            uid=origin.uid,
            contract=step.contract,
            step=step.name,
            direction=call.direction,
            round=call.round,
            settle=head.settling,
            sent_at=call.sent_at,
            failed_round=call.failed_round,
            deadline=patience.deadline,
            retry=patience.retry,
            keep=step.keep is not None,
            input=self.run.inputs[step.name],
        )
        if call.direction is Direction.UNDO:
            action = self.run.calls[step.name, Direction.DO]
            command.result = action.result
            command.action_key = action.key or idempotency_key(
                record_key(origin.uid, step.name, Direction.DO), action.failed_round
            )
        self.messages.append(command)
        self.wait_for_reply(min(3 * head.resend_in, LONGEST_RESEND))

    def wait_for_reply(self, resend_in: float = 0, *, after: float = 0) -> None:
        head = self.head
        head.resend_in = resend_in or min(FIRST_RESEND, self.patience.deadline / 3)
        head.wake_at = self.now + after + head.resend_in
        if head.status is not Status.STOPPED:
            head.wake_at = min(head.wake_at, head.deadline_at)

    # Coming to rest

    def stop_at(self, call: Call) -> None:
        assert call.outcome
        undo_failed = call.direction is Direction.UNDO and call.outcome in (Outcome.FAILED, Outcome.ERRORED)
        self.stop(Reason.COMPENSATION_FAILED if undo_failed else _REASONS[call.outcome], failure_of(call))

    def stop(self, reason: Reason, failure: Failure) -> None:
        head = self.head
        head.stops += 1
        head.status, head.reason, head.failure, head.wake_at = Status.STOPPED, reason, failure, None
        self.entry.notes.append(Note(self.now, "stopped", failure.step, head.direction, reason.value))
        self.tell_watchers()

    def resume(self) -> None:
        head = self.head
        if head.status is Status.STOPPED:
            head.watchers = ()
        head.status = Status.RUNNING if head.direction is Direction.DO else Status.COMPENSATING
        head.reason = head.failure = None

    def end(self, status: Status, text: str | None = None) -> None:
        self.head.status, self.head.reason, self.head.wake_at = status, None, None
        self.note(status.value, text=text)
        self.tell_watchers()

    def tell_watchers(self) -> None:
        if self.head.watchers:
            run = report(self.run)
            self.messages += [Answer(client=c, request=r, run=run) for c, r in self.head.watchers]


def failure_of(call: Call) -> Failure:
    return Failure(call.step, call.code or str(call.outcome), call.message or "")
