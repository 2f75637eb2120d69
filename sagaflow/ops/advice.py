"""Explains a run's status, and suggests the actions that an operator can take.

A suggested action is a `Move`. One is offered only if the engine would accept it and it would change something.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from sagaflow.core.engine import evidence
from sagaflow.core.engine.corrections import to_correct
from sagaflow.core.engine.failure_policy import rolls_back
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol import damage
from sagaflow.core.protocol.errors import Refused
from sagaflow.core.protocol.evidence import DIVERGED, LOST, REWOUND
from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.report import MAY_STAND, STANDS, failed_in_doubt, report
from sagaflow.core.protocol.state import RunState, StepCall
from sagaflow.core.protocol.status import FINAL, IN_DOUBT, Cancel, Direction, Failure, Outcome, Reason, Status
from sagaflow.ops.runs import key_of
from sagaflow.ops.waiting import subject

EVIDENCE_SHOWN = 10


@dataclass
class Move:
    verb: Verb
    effect: str
    done: bool | None = None
    """For a resolve, whether it records the step as done or as not done."""
    needs_result: bool = False
    step: str | None = None
    """For a resolve, the step to resolve. It is set only if the run has the outcomes of several steps to act on."""


@dataclass
class Effect:
    step: str
    key: str
    """The idempotency key with which an operator can look up the effect, or the id of the step's child run."""


@dataclass
class Advice:
    why: list[str] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    """The suggested actions, with the most likely choice first. They apply only to the run's current stop."""
    stands: list[Effect] = field(default_factory=list)
    may_stand: list[Effect] = field(default_factory=list)
    correctable: str | None = None
    """The step that failed, if a retry could give it another input."""


def advise(run: RunState) -> Advice:
    head = run.head
    if run.damage:
        close = Move(Verb.ABANDON, "Close the run, and leave its effects as they are.")
        return Advice([damage.explain(run)], [] if head.status in FINAL else [close])
    advice = _for_stop(run) if head.status is Status.STOPPED else Advice()
    if (known := evidence.unknown(run)) and (head.status not in FINAL or head.status is Status.ABANDONED or head.flags):
        more = f", and {len(known) - EVIDENCE_SHOWN:,} more" if known[EVIDENCE_SHOWN:] else ""
        advice.why.append(f"Before the database went back, {', '.join(map(str, known[:EVIDENCE_SHOWN]))}{more}.")
    if head.direction is Direction.UNDO and (cause := head.cause):
        said = _joined(cause.code, cause.message)
        where = f'at step "{cause.step}" ' if cause.step else ""
        advice.why.append(f"The rollback began {where}({said}).")
    if head.status is Status.ABANDONED:
        advice.why.append("A person closed the run. Nothing more is done or undone for it.")
        if head.locks:
            advice.why.append("It keeps its locks until its children have ended or stopped. Its history names them.")
    elif has_pending_cancel(run):
        advice.why.append(
            f"A {'cancel' if head.cancel else 'rollback'} is pending. It is decided as soon as every outcome is known."
        )
    if head.cancel is Cancel.REFUSED:
        advice.why.append(f"A cancel was refused, because {refusal(run)}.")
    if head.status in (Status.STOPPED, Status.ABANDONED, Status.COMPENSATED):
        transition = Transition(None, run, 0)
        for one in evidence.standing(run):
            effect = Effect(one.step, idempotency_key(record_key(one.uid, one.step, one.direction), one.failed_round))
            (advice.stands if one.outcome is Outcome.DONE else advice.may_stand).append(effect)
        doubted = failed_in_doubt(run)
        for step in report(run).steps:
            if step.status in STANDS | MAY_STAND or step.name in doubted:
                effect = Effect(step.name, _reference(transition, run.calls[step.name, Direction.DO]))
                (advice.stands if step.status in STANDS else advice.may_stand).append(effect)
    return advice


def has_pending_cancel(run: RunState) -> bool:
    head = run.head
    undecided = head.status in (Status.RUNNING, Status.STOPPED) and head.direction is Direction.DO
    return undecided and head.cause is not None


def refusal(run: RunState) -> str:
    """Why the run cannot be cancelled."""
    if step := run.point_of_no_return():
        return f'step "{step.name}" is done and cannot be undone: {step.irreversible}'
    return f"the run is {run.head.status}"


def _for_stop(run: RunState) -> Advice:
    head, call = run.head, run.call
    if head.failure and head.failure.code in (REWOUND, LOST, DIVERGED):
        return _for_rewind(run, head.failure)
    kind = run.step.kind if run.step else Kind.STEP
    if head.failure and head.failure.code == "child_stopped" and call and call.outcome is None:
        advice = _for_child(run, call)
    elif call is None or (
        head.reason is Reason.DEFINITION_ERROR and (kind in LOCAL or call.outcome in (Outcome.DONE, Outcome.INVALID))
    ):
        advice = _for_definition_error(run)
    elif call.outcome is None:
        advice = _for_silence(run, call)
    elif call.outcome in IN_DOUBT:
        advice = _for_doubt(run, call)
    else:
        advice = _for_known_outcome(run, call)
    if call and call.outcome in (Outcome.FAILED, Outcome.INVALID, Outcome.ERRORED):
        with suppress(Refused):
            advice.correctable = to_correct(Transition(None, run, 0), call.step).step
    if head.direction is Direction.DO and head.cancel is None and head.cause is None:
        if run.point_of_no_return():
            advice.why.append(f"The run cannot roll back, because {refusal(run)}.")
        # Do not offer a cancel while the outcome is unknown, because it could not proceed until the step is
        # resolved.
        elif call is None or call.outcome not in IN_DOUBT:
            advice.moves.append(_cancel(run))
    if call and call.resolved_by:
        other = _resolve(call, done=call.outcome is not Outcome.DONE)
        other.effect = f"Correct the resolve. {other.effect}"
        advice.moves.append(other)
    if call and len(head.ended) > 1:
        for move in advice.moves:
            move.step = call.step if move.verb is Verb.RESOLVE else None
    advice.moves.append(_abandon())
    return advice


def _abandon() -> Move:
    return Move(Verb.ABANDON, "Close the run for good, and leave its effects as they are.")


def _for_rewind(run: RunState, failure: Failure) -> Advice:
    why = [f"{failure.message[0].upper()}{failure.message[1:]}."]
    if failure.code == LOST:
        return Advice([*why, "Repeat its start with the same id and input. It can then catch up."], [_abandon()])
    if failure.code == REWOUND:
        return Advice(why, [Move(Verb.RETRY, "Catch up with the participants. No step runs twice."), _abandon()])
    if failure.step not in (*run.head.flights, *run.head.ended):
        return Advice([*why, "Put its effects right by hand."], [_abandon()])
    is_wait = run.step is not None and run.step.kind is Kind.WAIT
    retry = "Go on with the signal, once it has been sent as it was before." if is_wait else "Run that step, and go on."
    return Advice(why, [Move(Verb.RETRY, retry), _abandon()])


def _for_child(run: RunState, call: StepCall) -> Advice:
    why = [f"At {subject(call)}, {call.message}.", "Repair that run, and this one goes on by itself."]
    return Advice(why, [Move(Verb.RETRY, "Retry the child run, and go on.")])


def _reference(transition: Transition, call: StepCall) -> str:
    return (
        transition.child_of(call) if transition.planned(call.step).kind is Kind.CHILD else key_of(transition.run, call)
    )


def _for_definition_error(run: RunState) -> Advice:
    failure = run.head.failure
    assert failure
    return Advice(
        [f'At step "{failure.step}", the code raised or data did not fit its model: {failure.message}'],
        [Move(Verb.RETRY, "Go on from that step, once fixed code is deployed.")],
    )


def _for_silence(run: RunState, call: StepCall) -> Advice:
    head, what = run.head, subject(call)
    silence = head.failure.message if head.failure and head.reason is Reason.DEADLINE else "no outcome is known"
    advice = Advice([f"The participant is silent on {what}: {silence}. It may have happened, or may yet happen."])
    if head.flights[call.step].settling:
        advice.why.append("The participant has been asked what became of it. Check that its worker is running.")
    if head.reason is Reason.DEADLINE and run.origin.plan.on_deadline == "settle":
        advice.why.append("The run goes on by itself once the outcome is known.")
    ask = "Ask the participant again" if head.flights[call.step].settling else "Ask the participant what became of it"
    advice.moves.append(Move(Verb.SETTLE, f"{ask}. If it has not begun, this blocks it."))
    if not has_pending_cancel(run):
        advice.moves.append(Move(Verb.RETRY, "Send it again with the same idempotency key, and go on."))
    return advice


def _for_doubt(run: RunState, call: StepCall) -> Advice:
    if (step := run.origin.plan.find(call.step)) and step.kind is Kind.CHILD:
        why = f"Nobody knows how much of {subject(call)} happened: {call.message}. Check that run's effects."
        return Advice([why], [_resolve(call, done=True), _resolve(call, done=False)])
    forgotten = call.outcome is Outcome.FORGOTTEN
    cause = "the participant's record of it may have been pruned" if forgotten else call.message or call.code
    advice = Advice(
        [
            _joined(f"Nobody knows whether {subject(call)} happened", cause),
            f"Look up its idempotency key in the service that it calls: {key_of(run, call)}",
        ],
        [_resolve(call, done=True), _resolve(call, done=False)],
    )
    # If the participant's record may have been pruned, a settle or a retry would only get the same answer again.
    if not forgotten:
        advice.moves += [
            Move(Verb.SETTLE, "Ask the participant again. This helps if the step has a reconcile handler."),
            Move(Verb.RETRY, "Run it again with the same key. This is safe only if that service honours the key."),
        ]
    return advice


def _for_known_outcome(run: RunState, call: StepCall) -> Advice:
    head, what, done = run.head, subject(call), call.outcome is Outcome.DONE
    if call.resolved_by:
        why = f"{call.resolved_by} resolved {what} as {'done' if done else 'not done'}."
    else:
        ending = {
            Outcome.DONE: "is done",
            Outcome.BLOCKED: "never ran",
            Outcome.FAILED: f"failed ({_joined(call.code, call.message)})",
            Outcome.ERRORED: f"used its {call.attempts} attempts, with no effect ({call.message or call.code})",
        }.get(call.outcome or Outcome.INVALID, f"met data that does not fit its model ({call.message})")
        late = head.reason in (Reason.DEADLINE, Reason.UNKNOWN)
        why = f"The outcome is now known: {what} {ending}." if late else f"{what[0].upper()}{what[1:]} {ending}."
    onward = "go on" if call.direction is Direction.DO else "go on with the rollback"
    if done:
        retry = f"{onward.capitalize()}, without running it again."
    elif rolls_back(run, call):
        retry = "Act on that outcome, which rolls the run back."
    elif call.outcome is Outcome.BLOCKED:
        retry = f"Run it, and {onward}."
    else:
        retry = f"Once the cause is fixed, run it again and {onward}."
    return Advice([why], [Move(Verb.RETRY, retry)])


def _resolve(call: StepCall, *, done: bool) -> Move:
    if not done:
        return Move(Verb.RESOLVE, "Record that it did not happen.", done=False)
    if call.direction is Direction.UNDO:
        return Move(Verb.RESOLVE, "Record that it happened.", done=True)
    effect = "Record that it happened, with its result (null if the step has none)."
    return Move(Verb.RESOLVE, effect, done=True, needs_result=True)


def _cancel(run: RunState) -> Move:
    if run.call is None or run.call.outcome is not None:
        return Move(Verb.CANCEL, "Roll back: compensate the steps that are done.")
    unless = " It is refused if this step proves done." if run.step and run.step.irreversible else ""
    return Move(Verb.CANCEL, f"Settle it, then roll back.{unless}")


def _joined(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))
