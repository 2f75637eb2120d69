"""What people and clients do in a schedule, when nothing moves by itself."""

from collections.abc import Callable, Collection, Iterable

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.messages import Action, Envelope, Event, Start, Verb
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import IN_DOUBT, Direction, Reason, Status
from sagaflow.core.values.intake import from_model
from sagaflow.testing.simulator.cluster import Cluster
from sagaflow.testing.story import Story


class People:
    """They try each remedy once, and once more after each fault."""

    def __init__(self, story: Story, cluster: Cluster) -> None:
        self._cluster = cluster
        self._story = story
        self._tried: set[tuple[object, ...]] = set()

    def forget(self) -> None:
        self._tried.clear()

    def _is_new(self, *remedy: object) -> bool:
        is_new = remedy not in self._tried
        self._tried.add(remedy)
        return is_new

    def attend(self, runs: Iterable[RunState], chooses_to_resolve: Callable[[RunState], bool]) -> Action | None:
        """Retry a stopped run, or cancel one that has then failed in the same way.

        If a step's outcome is unknown and the person can find it out, `chooses_to_resolve` says whether they resolve
        it first. Only one action is returned, because acting on a parent moves its children.
        """
        for run in runs:
            head, id = run.head, run.origin.id
            if head.status is not Status.STOPPED or not head.failure:
                continue
            may_cancel = head.reason is Reason.FAILED and head.direction is Direction.DO and not head.cancel
            # The outcome is part of the remedy's name, so a run is retried again once a late outcome has arrived.
            is_new = self._is_new(id, head.failure.step, head.direction, head.reason, run.call and run.call.outcome)
            if is_new and (action := self._truthful_resolve(run)) and chooses_to_resolve(run):
                said = "done" if action.done else "not done"
                self._story.tell(id, f"is stopped ({head.reason}), so a person resolves {action.step} as {said}")
                return action
            if verb := Verb.RETRY if is_new else may_cancel and Verb.CANCEL:
                self._story.tell(id, f"is stopped ({head.reason} at {head.failure.step}), so a person runs `{verb}`")
                return Action(saga=run.origin.saga, id=id, verb=verb, stop=head.stops, by="a person")
        return None

    def _truthful_resolve(self, run: RunState) -> Action | None:
        """Return the action that states what really became of the step in doubt, if that can be known."""
        origin, doubted, ledger = run.origin, run.call, self._cluster.history.ledger
        step = doubted and origin.plan.find(doubted.step)
        if not (doubted and step) or doubted.outcome not in IN_DOUBT or step.kind is Kind.CHILD:
            return None
        subject = origin.id, doubted.step, doubted.direction
        action = Action(saga=origin.saga, id=origin.id, verb=Verb.RESOLVE, stop=run.head.stops, by="a person")
        action.step, action.done = doubted.step, bool(effects := ledger.effects_for[subject])
        if not effects:
            # A handler that raised an exception of its own may have had its effect first.
            return None if any(call.outcome == "raised" for call in ledger.calls_for[subject]) else action
        if effects[-1].emitted:
            return None  # Only a retry publishes the handler's events, so a careful person chooses that.
        source = self._cluster.app.sagas[origin.saga][origin.version].stages[step.name].source
        try:
            if source and doubted.direction is Direction.DO:
                action.result, action.result_meta = from_model(source.result.encode(effects[-1].result))
        except InvalidInput:
            return None
        return action

    def remind(self, starts: Iterable[Start], settled: Collection[str]) -> Start | None:
        """A client that waits repeats its start, unless its run is in `settled`.

        Nothing else recovers a choreography that has no record, or an answer that a dying orchestrator never sent.
        """
        for start in starts:
            if start.choreographed and start.id not in settled and self._is_new(start.id):
                lack = "has given no answer" if start.id in self._cluster.history.runs else "has no record"
                self._story.tell(start.id, f"{lack}, and its client repeats the start")
                return start
        return None

    def replay(self, dead_letters: list[tuple[Envelope, str]]) -> Event | None:
        """Take an event out of the dead letters, with every copy of it."""
        for event, _ in reversed(dead_letters):
            if isinstance(event, Event) and self._is_new("event", event.id):
                self._story.tell(event.correlation_id, f"event {event.name} is a dead letter, so a person replays it")
                dead_letters[:] = [d for d in dead_letters if not (isinstance(d[0], Event) and d[0].id == event.id)]
                return event
        return None
