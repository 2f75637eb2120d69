"""The orchestrator's record of a choreographed run.

Each hop holds the whole run, so hops may arrive in any order, and the furthest wins. To act on the run, the
orchestrator settles the call in flight and follows hops until an answer has none. Only then does it drive the run.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

from msgspec.structs import replace

from sagaflow.core.choreography.starts import redirect
from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine import outgoing
from sagaflow.core.engine.advance import advance_after_outcome
from sagaflow.core.engine.rules import Behind
from sagaflow.core.engine.transition import Mode, Transition
from sagaflow.core.protocol.errors import Conflict, InvalidInput
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.messages import Action, MarkerQueue, Query, Reply, Start
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.state import Hop, Origin, RunState, StepCall
from sagaflow.core.protocol.status import AT_REST, Cancel, Direction, Outcome, Status


class Following(Mode):
    """The mode of an orchestrator. For a run that is not choreographed, it changes nothing."""

    def redirect(self, versions: Mapping[int, Saga[Any]], start: Start, origin: Origin) -> Start | None:
        return redirect(versions, start, origin, is_first_participant=False)

    def adopt(self, reply: Reply) -> RunState | None:
        if not (reply.hop and (origin := reply.hop.entry.origin)):
            return None
        if (origin.saga, origin.id, origin.uid) != (reply.saga, reply.id, reply.uid):
            raise InvalidInput("The hop is of another run than the reply that carries it.")
        head = Head(status=Status.RUNNING, updated_at=0, watchers=reply.hop.head.watchers, following=True)
        return RunState(origin, head)

    def must_find_run(self, query: Query) -> bool:
        """A first participant's query about a repeated start can arrive before any hop of the run."""
        return not query.chained

    def before_reply(self, transition: Transition, reply: Reply) -> None:
        if reply.hop is None:
            return
        if transition.head.lost and reply.uid == transition.run.origin.uid and reply.hop.entry.origin:
            transition.replace_lost_origin(reply.hop.entry.origin)
            transition.head.following = True
        origin = transition.run.origin
        if reply.uid != origin.uid and reply.hop.head.status in AT_REST:
            raise Conflict(f'This choreographed run is not recorded, because another run has the id "{reply.id}".')
        if reply.uid == origin.uid and origin.plan.choreographed:
            _follow(transition, reply.hop)

    def before_action(self, transition: Transition, action: Action) -> None:
        if transition.head.following and (action.stop or 0) > transition.head.stops:
            raise Behind(f'The record of run "{action.id}" has not reached stop {action.stop} yet. Try again.')

    def after_outcome(self, transition: Transition, call: StepCall) -> None:
        """The call is closed and no hop goes on from it, so the orchestrator drives the run from here."""
        if transition.head.following and call.outcome is not Outcome.FORGOTTEN:
            transition.head.following = None
            if not call.resolved_by:
                transition.note("taken_over", call)

    def after_deadline(self, transition: Transition, name: str) -> None:
        """Ask the participant to store no hop. If it has stored one already, the run resumes when that arrives."""
        if transition.head.following:
            command = outgoing.command(transition.run, transition.planned(name), transition.call(name), settle=False)
            transition.messages.append(replace(command, hold=True))

    def settles_before_retry(self, head: Head) -> bool:
        """A new round could run a step again after the participants have rolled back because it failed."""
        return bool(head.following)

    def reply_queue(self, head: Head) -> MarkerQueue:
        return "hops" if head.following else "replies"


def _follow(transition: Transition, hop: Hop) -> None:
    head, theirs, notes_seen = transition.head, hop.head, transition.head.hops or 0
    if len(hop.entry.notes) <= notes_seen:
        return
    head.hops = len(hop.entry.notes)
    if not head.following:
        # The run has been taken over. The hop of the stop at which that happened may still come late. Any other can
        # come only if a person has resolved a step whose record was pruned.
        is_known = all((name, theirs.direction) in transition.run.calls for name in theirs.ended)
        if not (theirs.status is Status.STOPPED and is_known):
            transition.flag(None, "the participants went on with the run after it had been taken from them")
        return
    if head.direction is Direction.UNDO and theirs.direction is Direction.DO:
        return transition.flag(None, "the participants went forward with the run after it had begun to roll back")

    _copy_progress(transition, hop, notes_seen)
    if head.status is Status.ABANDONED:
        transition.flag(None, "the participants went on with the run after it was abandoned")
        for name in list(head.flights):
            transition.settle(name)
    else:
        _copy_status(transition, theirs)


def _copy_progress(transition: Transition, hop: Hop, notes_seen: int) -> None:
    head, theirs = transition.head, hop.head
    if (origin := hop.entry.origin) and origin.input != transition.run.origin.input:
        transition.replace_input(Encoded(origin.input, origin.input_meta))
    for name, value in hop.entry.inputs.items():
        if name not in transition.run.inputs:
            transition.freeze_input(name, value, (hop.entry.metas or {}).get(name))
    for call in hop.entry.calls:
        if transition.run.calls.get((call.step, call.direction)) != call:
            transition.record_call(call)
    transition.entry.notes += hop.entry.notes[notes_seen:]
    head.direction, head.position, head.ended = theirs.direction, theirs.position, theirs.ended
    head.cursors, head.expires_at = theirs.cursors.copy(), theirs.expires_at
    head.flights = {name: copy(flight) for name, flight in theirs.flights.items()}
    head.following = None if theirs.status in AT_REST else True


def _copy_status(transition: Transition, theirs: Head) -> None:
    head = transition.head
    transition.resume()  # If the run stopped for a deadline, this hop shows that the participants got there first.
    transition.set_status(theirs.status)
    head.resuming, head.marked_until = None, None
    head.reason, head.failure = theirs.reason, theirs.failure
    head.cause, head.cancel = head.cause or theirs.cause, head.cancel or theirs.cancel
    transition.restart_timers()
    if theirs.status is Status.COMPLETED and head.cancel is Cancel.REQUESTED:
        transition.refuse_cancel("the run is completed")
    if theirs.status in AT_REST:
        head.stops, head.stop_event = head.stops + (theirs.status is Status.STOPPED), theirs.stop_event
        # The last participant has answered the starter and published the event. Only other clients are left to tell.
        head.watchers = tuple(watcher for watcher in head.watchers if watcher not in theirs.watchers)
        transition.answer_watchers()
    if head.cause and head.direction is Direction.DO:
        advance_after_outcome(transition)
