"""Everything that has been committed, published or called, noted as it happens."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from sagaflow.core.protocol.keys import child_id, idempotency_key
from sagaflow.core.protocol.messages import Action, Command, Envelope, Event, Reply, Verb
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.state import RunState, restore
from sagaflow.core.protocol.status import AT_REST, Direction, Outcome, Status
from sagaflow.store.inbox import Write
from sagaflow.store.runs import Change
from sagaflow.testing.simulator.calls import Ledger

_RESTS = {status.value: status for status in AT_REST}


class History:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.runs: dict[str, RunState] = {}
        """Each run as an orchestrator last saved it."""
        self.hops: dict[str, RunState] = {}
        """Each choreographed run as it is in the furthest hop that has been published."""
        self.children: dict[tuple[str, str], list[str]] = defaultdict(list)
        """The ids of child runs, by their parent's id and step."""
        self.rests: dict[str, set[Status]] = defaultdict(set)
        """The statuses in which each run has been at rest. A child that has completed can still be rolled back."""
        self.unguarded: list[tuple[str, str]] = []
        """Each abandoned run that gave up a lock, with a descendant that had not been at rest since the abandon."""
        self._running_below: dict[str, set[str]] = {}
        self.entries = 0
        """How many journal entries have been saved."""
        self.events: dict[tuple[str, str], Event] = {}
        """By id and name, because the event of a subclass is also published under the name of each base."""
        self.signals: dict[tuple[str, str | None], list[Encoded]] = defaultdict(list)
        """The values that have been sent, by the run's id and the signal's name."""
        self.closed_rounds: set[tuple[str, int, Outcome]] = set()
        """The record's key, the round and the outcome of each inbox write outside a handler's transaction."""
        self.outcomes: dict[str, set[Outcome]] = defaultdict(set)
        """The outcomes of those writes, by idempotency key."""
        self.on_save: Callable[[Change], None] = lambda change: None
        self.on_write: Callable[[Write], None] = lambda write: None
        self.on_publish: Callable[[Envelope], None] = lambda envelope: None

    def saved(self, changes: Sequence[Change]) -> None:
        for run, entry, before, *_ in changes:
            id, parent = run.origin.id, run.origin.parent
            self.runs[id] = run
            if parent and before is None:
                self.children[parent.id, parent.step].append(id)
            if entry:
                self.entries += 1
                self.rests[id].update(_RESTS[n.event] for n in entry.notes if n.event in _RESTS)
        for change in changes:
            self._note_abandoned_locks(change)
            self.on_save(change)

    def descendants(self, run: RunState) -> list[RunState]:
        """The runs below this one that it is still waiting on, and has not been told to regard as over."""
        head, origin = run.head, run.origin
        calls = [run.calls[name, Direction.DO] for name in (*head.flights, *head.ended)]
        ids = (child_id(origin.id, origin.uid, call.step, call.failed_round) for call in calls)
        return [one for id in ids if (child := self.runs.get(id)) for one in (child, *self.descendants(child))]

    def _note_abandoned_locks(self, change: Change) -> None:
        run, before, id = change.run, change.before, change.run.origin.id
        if change.entry and any(note.event in _RESTS for note in change.entry.notes):
            for running in self._running_below.values():
                running.discard(id)
        if run.head.status is Status.ABANDONED and before and any(k.epoch != before.queued for k in before.locks or ()):
            below = {one.origin.id for one in self.descendants(run) if one.head.status not in AT_REST}
            running = below & self._running_below.setdefault(id, below)
            self.unguarded += [(id, other) for other in sorted(running) if not run.head.locks]

    def written(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self.on_write(write)
            key, record = write.key, write.record
            if record.outcome and (key, record.round, record.outcome) not in self.closed_rounds:
                self.closed_rounds.add((key, record.round, record.outcome))
                self.outcomes[idempotency_key(key, record.failed_round)].add(record.outcome)

    def published(self, envelope: Envelope) -> None:
        if isinstance(envelope, Event):
            self.events.setdefault((envelope.id, envelope.name), envelope)
        elif isinstance(envelope, Action) and envelope.verb is Verb.SIGNAL:
            self.signals[envelope.id, envelope.step].append(Encoded(envelope.result, envelope.result_meta))
        elif isinstance(envelope, Command | Reply) and (hop := envelope.hop):
            known = self.hops.get(envelope.id)
            if known is None or (hop.head.hops or 0) > (known.head.hops or 0):
                self.hops[envelope.id] = restore(hop.head, 1, [hop.entry])
        self.on_publish(envelope)

    def has_failed(self, key: str) -> bool:
        """Whether an inbox has recorded a definite failure under this idempotency key."""
        return Outcome.FAILED in self.outcomes.get(key, ())
