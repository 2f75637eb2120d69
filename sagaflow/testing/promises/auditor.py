"""When each promise applies: at any time, at rest, or in the end, when people have tried their remedies."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence

from sagaflow.core.protocol.messages import Action, Command, Envelope, Reply
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import Status
from sagaflow.store.inbox import Write
from sagaflow.store.runs import Change
from sagaflow.testing.promises import events, locks, messages, progress, sequence, steps
from sagaflow.testing.promises.truth import Truth
from sagaflow.testing.simulator.cluster import Cluster


class Auditor:
    """Its checks yield a sentence for each promise that is broken. Each includes the checks of the one before it."""

    def __init__(self, cluster: Cluster) -> None:
        self.truth = Truth(cluster.history)
        self._cluster = cluster
        self._history = cluster.history
        self._on_the_way: list[str] = []

    def watch(self) -> None:
        """Also check each change as it is saved and each message as it is published, to catch what does not last."""
        self._history.on_save, self._history.on_publish = self._on_save, self._on_publish
        self._history.on_write = self._on_write

    def _on_write(self, write: Write) -> None:
        if command := write.record.parked:
            self._on_the_way += self._in(command.id, messages.claim_is_of_an_open_round(write.record))

    def _on_save(self, change: Change) -> None:
        run = change.run
        self._on_the_way += self._in(run.origin.id, progress.ending_lasts(change, self.truth))
        if change.entry:  # A change with no journal entry has only moved a timer or a lock.
            self._on_the_way += self._in(run.origin.id, self._steps(run))
        if run.head.wanted:
            self._on_the_way += _broken(locks.exclude(self._history.runs.values()))

    def _on_publish(self, envelope: Envelope) -> None:
        if isinstance(envelope, Reply):
            self._on_the_way += self._in(envelope.id, messages.reply_is_committed(envelope, self.truth))
        elif isinstance(envelope, Command):
            self._on_the_way += self._in(envelope.id, messages.compensation_has_the_result(envelope, self.truth))

    def at_any_time(self) -> Iterator[str]:
        for run in self._accounts():
            yield from self._in(run.origin.id, sequence.check(run, self.truth))
        for run in self._accounts():
            yield from self._in(run.origin.id, self._steps(run))
        yield from _broken(locks.exclude(self._history.runs.values()))
        yield from _broken(locks.outlast_children(self._history))
        yield from self._on_the_way

    async def at_rest(self, *, has_orchestrator: bool = True) -> AsyncIterator[str]:
        """No message is on its way, and no timer will change anything."""
        runs = self._history.runs.values()
        problems = list(self.at_any_time())
        problems += _broken([problem async for problem in locks.are_passed_on(self._history, self._cluster.runs)])
        for run in reversed(runs if has_orchestrator else self._history.hops.values()):
            found = progress.waits_for_a_person(run, self.truth) if has_orchestrator else progress.goes_on_alone(run)
            problems += self._in(run.origin.id, found)
        if not has_orchestrator:
            unheard = (id for id in self._cluster.broker.roster.members if id not in self._history.hops)
            problems += _broken(f"{id} was started, and its first hop was never published" for id in unheard)
        for problem in (*problems, *_broken(events.are_published(self._history))):
            yield problem

    async def in_the_end(self, told: Mapping[str, Sequence[Status]]) -> AsyncIterator[str]:
        """People have also retried the stopped runs and replayed the dead letters.

        `told` has, for each run whose starter listens, what that starter has heard.
        """
        async for problem in self.at_rest():
            yield problem
        history, broker = self._history, self._cluster.broker
        for id, run in reversed(history.runs.items()):
            found = [*progress.is_mended(run), *events.rests_are_announced(run, history, told.get(id))]
            for problem in self._in(id, found):
                yield problem
        for message, reason in broker.dead_letters:
            if not isinstance(message, Action):  # Simulated people do not wait for answers, and may act too late.
                yield f"A message ended in dead letters: {reason}"
        for id in broker.roster.members:
            if id not in history.runs:
                yield f"A promise is broken: {broker.roster.name(id)} was started, and has no record."
        for problem in _broken(events.are_handled(self._cluster.app, history)):
            yield problem

    def _accounts(self) -> list[RunState]:
        """Children come before their parents, because a parent's trouble is often caused by its child's."""
        return [*reversed(self._history.runs.values()), *self._history.hops.values()]

    def _steps(self, run: RunState) -> Iterator[str]:
        saga = self._cluster.app.sagas[run.origin.saga][run.origin.version]
        return steps.check(run, saga, self.truth, self._cluster.now)

    def _in(self, id: str, problems: Iterable[str]) -> list[str]:
        return [f"A promise is broken in {self._cluster.broker.roster.name(id)}: {problem}." for problem in problems]


def _broken(problems: Iterable[str]) -> list[str]:
    return [f"A promise is broken: {problem}." for problem in problems]
