"""What people and clients do in a schedule, when nothing moves by itself."""

from collections.abc import Collection, Iterable

from sagaflow.core.protocol.messages import Action, Envelope, Event, Start, Verb
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import Direction, Reason, Status
from sagaflow.testing.story import Story


class People:
    """They try each remedy once, and once more after each fault."""

    def __init__(self, story: Story) -> None:
        self._story = story
        self._tried: set[tuple[object, ...]] = set()

    def forget(self) -> None:
        self._tried.clear()

    def _is_new(self, *remedy: object) -> bool:
        is_new = remedy not in self._tried
        self._tried.add(remedy)
        return is_new

    def attend(self, runs: Iterable[RunState]) -> Action | None:
        """Retry a stopped run, or cancel one that has then failed in the same way.

        One at a time, since acting on a parent moves its children.
        """
        for run in runs:
            head, id = run.head, run.origin.id
            if head.status is not Status.STOPPED or not head.failure:
                continue
            may_cancel = head.reason is Reason.FAILED and head.direction is Direction.DO and not head.cancel
            # A stop whose late outcome has since arrived is a new state of affairs.
            is_new = self._is_new(id, head.failure.step, head.direction, head.reason, run.call and run.call.outcome)
            if verb := Verb.RETRY if is_new else may_cancel and Verb.CANCEL:
                self._story.tell(id, f"is stopped ({head.reason} at {head.failure.step}), so a person runs `{verb}`")
                return Action(saga=run.origin.saga, id=id, verb=verb, stop=head.stops, by="a person")
        return None

    def remind(self, starts: Iterable[Start], recorded: Collection[str]) -> Start | None:
        """A client that waits repeats its start, which is the only way on for a chain that nobody has heard of."""
        for start in starts:
            if start.choreographed and start.id not in recorded and self._is_new(start.id):
                self._story.tell(start.id, "has no record, and its client repeats the start")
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
