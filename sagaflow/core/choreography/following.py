"""The orchestrator's record of a choreographed run.

Each hop holds the whole run, so they may arrive in any order and the furthest wins. To act on the run, the
orchestrator settles the call in flight and follows hops until an answer has none. Only then does it own the run.
"""

from typing import Any

from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine.advance import resume_if_nobody_is_needed
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.state import Hop, RunState, clone
from sagaflow.core.protocol.status import AT_REST, Cancel, Direction, Status


def begin_following(saga: Saga[Any] | None, hop: Hop, now: float) -> Transition:
    assert hop.entry.origin
    head = Head(Status.RUNNING, now, watchers=hop.head.watchers, following=True)
    transition = Transition(saga, RunState(hop.entry.origin, head), now)
    transition.entry.origin = hop.entry.origin
    return transition


def follow(transition: Transition, hop: Hop) -> None:
    head, theirs, seen = transition.head, hop.head, transition.head.hops or 0
    if len(hop.entry.notes) <= seen:
        return
    head.hops = len(hop.entry.notes)
    if not head.following:
        if theirs.status is Status.STOPPED and all(
            (name, theirs.direction) in transition.run.calls for name in theirs.ended
        ):
            return  # A late report of the stop at which the run was taken.
        # Only after a person has resolved a step whose record was pruned.
        return transition.flag(None, "the participants went on with the run after it had been taken from them")
    for name, value in hop.entry.inputs.items():
        if name not in transition.run.inputs:
            transition.freeze_input(name, value)
    for call in hop.entry.calls:
        if transition.run.calls.get((call.step, call.direction)) != call:
            transition.record_call(call)
    transition.entry.notes += hop.entry.notes[seen:]
    head.direction, head.position, head.ended = theirs.direction, theirs.position, theirs.ended
    head.cursors, head.expires_at = theirs.cursors.copy(), theirs.expires_at
    head.flights = {name: clone(flight) for name, flight in theirs.flights.items()}
    head.following = None if theirs.status in AT_REST else True
    if head.status is Status.ABANDONED:
        transition.flag(None, "the participants went on with the run after it was abandoned")
        for name in list(head.flights):
            transition.settle(name)
        return
    transition.resume()  # A deadline's stop cannot hold back a chain that has moved.
    head.resuming, head.marked_until = None, None
    head.status, head.reason, head.failure = theirs.status, theirs.reason, theirs.failure
    head.cause, head.cancel = head.cause or theirs.cause, head.cancel or theirs.cancel
    transition.restart_timers()
    if theirs.status is Status.COMPLETED and head.cancel is Cancel.REQUESTED:
        transition.refuse_cancel("the run is completed")
    if theirs.status in AT_REST:
        head.stops, head.stop_event = head.stops + (theirs.status is Status.STOPPED), theirs.stop_event
        # The last participant has told the starter, and the subscribers.
        head.watchers = tuple(watcher for watcher in head.watchers if watcher not in theirs.watchers)
        transition.tell_watchers()
    if head.cause and head.direction is Direction.DO:
        resume_if_nobody_is_needed(transition)
