"""The children of an abandoned run. They go on, so the run keeps its locks until each has come to rest.

The run repeats its last command to each such child, marked `abandoned`, until the child reports that it has rested.
A child says so only after it has applied that command and its own children have said the same. So a report from
before the abandon frees nothing, and a lost message only delays the release.
"""

from copy import copy

from sagaflow.core.engine import outgoing
from sagaflow.core.engine.transition import FIRST_RESEND, LONGEST_RESEND, Transition
from sagaflow.core.protocol.messages import ChildReport
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import StepCall
from sagaflow.core.protocol.status import AT_REST, IN_DOUBT, Status


def unrested(transition: Transition) -> list[StepCall]:
    """The calls whose children, or their descendants, may still be running."""
    return [call for call in _open_children(transition) if call.child_rested is None]


def _open_children(transition: Transition) -> list[StepCall]:
    """A child that was itself abandoned has an outcome, but its own children may be running."""
    head = transition.head
    calls = [
        transition.call(name) for name in (*head.flights, *head.ended) if transition.planned(name).kind is Kind.CHILD
    ]
    return [call for call in calls if call.outcome is None or call.outcome in IN_DOUBT or call.resolved_by]


def has_rested(transition: Transition) -> bool:
    """Whether the run and its descendants are at rest. A stopped run may go on by itself when a settle is answered."""
    head = transition.head
    is_settling = head.status is Status.STOPPED and any(
        flight.settling and transition.planned(name).kind is not Kind.CHILD for name, flight in head.flights.items()
    )
    return head.status in AT_REST and not is_settling and not unrested(transition)


def on_child_report(transition: Transition, report: ChildReport) -> None:
    for old in _open_children(transition) if transition.head.orphaned or transition.head.locks else ():
        if report.child != transition.child_of(old) or report.revision < (old.child_revision or 0):
            continue
        call = copy(old)
        if report.rested == (call.direction, call.round):
            call.child_rested = max(report.revision, call.child_rested or 0)
        elif report.revision > (call.child_rested or 0):
            call.child_rested = None  # A person has set it going again.
        if call != old:
            transition.record_call(call)


def after_input(transition: Transition) -> None:
    """Ask the children that have not rested. If there are none, free the locks or tell the parent."""
    head = transition.head
    if head.status is Status.ABANDONED and head.locks:
        _hold_locks(transition)
    elif head.orphaned and has_rested(transition):
        transition.reports_to_parent = True
    elif head.orphaned and head.status in AT_REST and transition.reports_to_parent:
        _ask(transition)  # It needs no timer, because its parent's questions lead here too.


def _hold_locks(transition: Transition) -> None:
    head = transition.head
    if not unrested(transition):
        head.locks = head.ask_children_at = head.ask_children_in = None
        transition.note("unlocked", text="its children have come to rest")
    elif (head.ask_children_at or 0) <= transition.now:
        _ask(transition)
        head.ask_children_in = min(3 * (head.ask_children_in or 0), LONGEST_RESEND) or FIRST_RESEND
        head.ask_children_at = transition.now + head.ask_children_in


def _ask(transition: Transition) -> None:
    for call in unrested(transition):
        flight = transition.head.flights.get(call.step)
        step, settle = transition.planned(call.step), bool(flight and flight.settling)
        command = outgoing.child_command(transition.run, step, call, settle=settle)
        command.abandoned = True
        transition.messages.append(command)
