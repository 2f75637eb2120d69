"""What a run does when the database may have gone back: take evidence, be recorded again, and repeat its commands.

`evidence` has the rules by which it then catches up.
"""

from sagaflow.core.definition.app import Definitions, find_saga
from sagaflow.core.engine import evidence, starts
from sagaflow.core.engine.transition import Mode, Transition
from sagaflow.core.protocol.evidence import LOST, REWOUND, Evidence
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.messages import Start
from sagaflow.core.protocol.plan import LOCAL, Kind, Plan
from sagaflow.core.protocol.state import Origin, RunState, StepCall
from sagaflow.core.protocol.status import FINAL, Direction, Failure, Reason, Status

_BEHIND = "the database went back in time, and participants know of calls that this record lacks"


def record_again(definitions: Definitions, found: Evidence, now: float, mode: Mode) -> Transition:
    """The first transition of a run that was lost altogether. It gets its old uid, and so its old keys."""
    origin = Origin(found.id, found.uid, found.saga, max(definitions.get(found.saga, [1])), now, {}, Plan())
    transition = Transition(None, RunState(origin, Head(status=Status.RUNNING, updated_at=now, lost=True)), now, mode)
    transition.entry.origin = origin
    message = "the database went back in time and lost this run, with its input"
    transition.stop(Reason.UNKNOWN, Failure("", LOST, message))
    return transition


def on_evidence(transition: Transition, found: Evidence) -> None:
    run, head = transition.run, transition.head
    if (found.saga, found.uid) != (run.origin.saga, run.origin.uid):
        return transition.flag(None, f"the database lost an earlier run of this id, in which {found}")
    if evidence.is_known(run, found) or not transition.record_evidence(found):
        return
    if head.status in FINAL:
        return _flag_if_contradicted(transition, found)
    if not (head.status is Status.STOPPED and head.failure and head.failure.code in (REWOUND, LOST)):
        if head.status is Status.PENDING:
            transition.resume()
        transition.stop(Reason.UNKNOWN, Failure("", REWOUND, _BEHIND))
    if found.direction is head.direction and found.step in (*head.flights, *head.ended):
        # It had been retried. Its participant would drop the earlier round.
        sent_at = transition.call(found.step).sent_at
        transition.send_again(StepCall(found.step, found.direction, sent_at, found.round, found.failed_round))


def _flag_if_contradicted(transition: Transition, found: Evidence) -> None:
    """A completed child is no contradiction: it is undone again when its parent has caught up."""
    run, status = transition.run, transition.head.status
    if found.direction is Direction.UNDO:
        is_wrong = status is Status.COMPLETED and not run.origin.parent
    else:
        is_wrong = found in evidence.standing(run)
    if is_wrong:
        transition.flag(None, f"it is {status}, but before the database went back, {found}")


def take_start(definitions: Definitions, transition: Transition, start: Start) -> None:
    """A repeated start gives a lost run its input. It stays stopped, since nobody can check the input."""
    if start.probe or start.saga not in definitions:
        return
    origin = starts.origin_for(definitions[start.saga], start, transition.now, transition.run.origin.uid)
    if not origin.plan.choreographed:
        give_origin(definitions, transition, origin)
        if transition.head.status not in FINAL:
            transition.stop(Reason.UNKNOWN, Failure("", REWOUND, _BEHIND))


def give_origin(definitions: Definitions, transition: Transition, origin: Origin) -> None:
    transition.replace_lost_origin(origin)
    transition.saga = find_saga(definitions, origin)


def repeat_commands(transition: Transition, era: float) -> None:
    """Participants refuse the commands of an earlier era, and the time since then is not their silence."""
    head = transition.head
    if head.updated_at >= era or head.wake_at is None or head.status in FINAL or not head.flights:
        return
    head.updated_at = transition.now
    for name, flight in head.flights.items():
        kind = transition.planned(name).kind
        if kind is Kind.CHILD or (kind not in LOCAL and (head.status is not Status.STOPPED or flight.settling)):
            transition.repeat(name)
