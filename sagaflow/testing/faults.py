"""What can go wrong, and where."""

from enum import StrEnum

from sagaflow.core.definition.participant import Handler
from sagaflow.core.protocol.messages import Action, ChildCommand, ChildReport, Command, Envelope, Reply, Start, Verb
from sagaflow.core.protocol.status import Outcome


class Fault(StrEnum):
    FAIL = "fail"
    REPEAT = "repeat"
    LOSE = "lose"
    DELAY = "delay"
    DIE_BEFORE_EFFECT = "die-before-effect"
    DIE_AFTER_EFFECT = "die-after-effect"
    DIE_AFTER_COMMIT = "die-after-commit"
    TIME_OUT = "time-out"
    FREEZE = "freeze"
    ORCHESTRATOR_DIES = "orchestrator-dies"
    DEADLINE = "deadline"
    CANCEL = "cancel"
    RESOLVE = "resolve"
    """A person's choice of remedy. It is part of a schedule, but does not count toward the number of faults."""


def of_message(envelope: Envelope, *, is_awaited: bool) -> list[Fault]:
    """Return the faults that can befall a message. `is_awaited`: a client waits for the run, and repeats its start.

    Starts, events and signals are not lost: nothing sends them again once the broker has confirmed them.
    """
    match envelope:
        case Start():
            return [Fault.REPEAT, Fault.DELAY, Fault.DIE_AFTER_COMMIT if envelope.choreographed else _DIES]
        case Command() if envelope.event:
            return [Fault.REPEAT, Fault.DELAY]
        case Command():
            return [Fault.REPEAT, Fault.LOSE, Fault.DELAY, *([] if envelope.hold else [Fault.DEADLINE]), Fault.CANCEL]
        case Reply() if envelope.outcome is Outcome.SKIPPED and not is_awaited:
            # This reply tells the orchestrator that a choreographed run has begun. If both it and the first hop were
            # lost, and no client repeated the start, nobody would know of the run.
            return [Fault.REPEAT, Fault.DELAY, _DIES, Fault.CANCEL]
        case Reply():
            return [Fault.REPEAT, Fault.LOSE, Fault.DELAY, _DIES, Fault.DEADLINE, Fault.CANCEL]
        case ChildCommand() | ChildReport():
            return [Fault.REPEAT, Fault.LOSE, Fault.DELAY, _DIES, Fault.CANCEL]
        case Action(verb=Verb.SIGNAL):
            return [Fault.REPEAT, Fault.DELAY, _DIES, Fault.DEADLINE]
    return []


_DIES = Fault.ORCHESTRATOR_DIES


def of_call(handler: Handler, *, may_fail: bool, freezes: bool) -> list[Fault]:
    faults = [Fault.FAIL] if may_fail and handler.role == "action" else []
    faults += [Fault.DIE_BEFORE_EFFECT, Fault.DIE_AFTER_EFFECT, Fault.DIE_AFTER_COMMIT]
    if not handler.transactional:
        faults += [Fault.TIME_OUT, Fault.FREEZE] if freezes else [Fault.TIME_OUT]
    return faults
