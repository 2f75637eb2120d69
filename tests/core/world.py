"""A whole system around the pure rules: runs, their children, locks, participants and a network.

Nothing here happens by itself: each method is one thing that a process, the network or the clock may do next.
"""

from collections import defaultdict
from copy import copy

from sagaflow import App
from sagaflow.core.choreography.following import Following
from sagaflow.core.engine import rules
from sagaflow.core.engine.outgoing import needs_outbox
from sagaflow.core.engine.transition import LONGEST_RESEND
from sagaflow.core.protocol.messages import Answer, Command, Event, Reply, Start
from sagaflow.core.protocol.state import restore
from sagaflow.core.protocol.status import Direction, Status
from tests.core.driver import over_the_wire, stored
from tests.core.lines import Lines
from tests.core.workers import Workers


class World(Workers):
    def __init__(self, saga, transactional, reconciling):
        super().__init__(App(sagas=[saga]).sagas, transactional, reconciling)
        self.saga, self.runs, self.journals, self.lines = saga, {}, defaultdict(list), Lines()
        self.past, self.heard, self.starts, self.completed = [], set(), [], set()
        self.listening, self.backlog = True, []
        """Whether there is an orchestrator, and what is queued for one."""

    def start(self, n):
        choreographed = bool(self.saga.plan.choreographed)
        self.starts.append(Start(saga="order", id=f"o{len(self.starts)}", input={"n": n}, choreographed=choreographed))
        self.deliver(self.starts[-1])

    def records(self):
        """Every account of a run: the orchestrator's, and that of a chain's furthest hop."""
        return [*self.runs.values(), *([restore(self.hop.head, 1, [self.hop.entry])] if self.hop else [])]

    # The orchestrator

    def orchestrate(self, id, *events, crash=False):
        if not self.listening:
            self.backlog += [event for event in events if hasattr(event, "id")]
            return
        old = self.runs.get(id)
        before = old and (stored(old.head), copy(old.inputs), {key: copy(call) for key, call in old.calls.items()})
        moved = rules.apply(self.definitions, old, events, self.now, f"uid{len(self.runs)}", Following())
        assert not moved.rejected
        assert not old or before == (old.head, old.inputs, old.calls), "the rules changed their argument"
        if run := moved.run:
            self.runs[id] = run
            self.journals[id] += [stored(moved.entry)] if moved.entry else []
            assert restore(run.head, run.revision, self.journals[id]) == run
            self.lines.follow(id, old and old.head.locks, run.head.locks)
            if moved.entry and any(note.event == Status.COMPLETED for note in moved.entry.notes):
                self.completed.add(id)
        self.heard |= {(id, e.step, e.direction, e.outcome, e.round) for e in events if isinstance(e, Reply)}
        for message in map(over_the_wire, moved.messages):
            if isinstance(message, Command) and message.direction is Direction.UNDO:
                assert run.is_done(message.step)
                assert message.result == run.calls[message.step, Direction.DO].result
            self.network += [] if crash and not (moved.changed and needs_outbox(message, run.head)) else [message]

    def listen(self):
        self.listening, self.network, self.backlog = True, self.backlog + self.network, []

    def offer_grants(self):
        """They travel like messages, since an orchestrator may act on what it read long ago."""
        for id, run in self.runs.items():
            if self.lines.is_at_the_front(id, run.head.queued):
                self.network.append((id, rules.Grant(run.head.queued)))

    # The network

    def deliver(self, message, *, crash=False, again=False):
        """`again`: whoever took it first has died."""
        if isinstance(message, Event | Answer):
            return
        self.past.append(message)
        if isinstance(message, Command):
            self.look(message, crash=crash)
        elif isinstance(message, Start) and message.choreographed:
            self.begin_chain(message, crash=crash)
        else:
            id, event = message if isinstance(message, tuple) else (message.id, message)
            self.orchestrate(id, event, crash=crash)

    def take(self, kind):
        taken = [message for message in self.network if isinstance(message, kind)]
        self.network = [message for message in self.network if not isinstance(message, kind)]
        return taken

    def flush(self, *, cut_off=False):
        """If the participants are cut off, their commands stay in the network."""
        late = []
        for _ in range(1000):
            late += self.take(Command) if cut_off else []
            if not self.network:
                self.offer_grants()
            if not self.network:
                self.network = late
                return
            self.deliver(self.network.pop(0))
        raise AssertionError(f"messages without end: {self.network}")

    # Time

    def next_wake(self):
        times = [thing.wake_at for thing in (*self._heads().values(), *(t.record for t in self.truths.values()))]
        return min((time for time in times if time is not None), default=None)

    def _heads(self):
        return {id: run.head for id, run in self.runs.items()}

    def wake(self, *, crash=False):
        for id, head in self._heads().items():
            if head.wake_at is not None and head.wake_at <= self.now:
                self.orchestrate(id, rules.Wake(), crash=crash)
        self.wake_workers(crash=crash)

    def tick(self):
        if (wake_at := self.next_wake()) is not None:
            self.now = max(self.now, wake_at)
            self.wake()

    def calm_down(self):
        """With no more faults, everything must come to rest by itself. Only a parent asks after its child for ever."""
        before = None
        for _ in range(500):
            self.flush()
            self.finish_work()
            if self.network:
                continue
            if (wake_at := self.next_wake()) is None:
                return
            if wake_at > self.now + 300:
                if before == (before := {id: len(journal) for id, journal in self.journals.items()}):
                    return
                self.now += LONGEST_RESEND
            self.tick()
        raise AssertionError(f"no rest: {self._heads()} {dict(self.truths)}")
