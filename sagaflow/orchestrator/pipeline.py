"""The way of every input through an orchestrator: wait in its saga's lane, be committed in a batch, then publish.

A delivery can be acked as soon as its change is committed, because a timer can repeat whatever the change sends
(see `engine.outgoing.needs_outbox`). So neither an ack nor the poll for timers waits for the broker's confirm.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.engine.backlog import Tail
from sagaflow.core.engine.rules import Grant, Message, RunInput, Wake
from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.messages import (
    Answer,
    ChildCommand,
    ChildReport,
    Command,
    Envelope,
    Marker,
    Query,
    Reply,
    Start,
)
from sagaflow.orchestrator.backlogs import SharedBacklogs
from sagaflow.orchestrator.early_requests import EarlyRequests, may_be_early
from sagaflow.orchestrator.lane import LEAST_MESSAGE_BYTES, Addressed, Interrupted, Lane, Submission
from sagaflow.orchestrator.processor import Applied, Eras, RunProcessor
from sagaflow.orchestrator.relay import Relay
from sagaflow.orchestrator.searches import Searches
from sagaflow.orchestrator.shortcut import JointCommit
from sagaflow.process.environment import Resources
from sagaflow.process.refusals import Refusals
from sagaflow.process.shortcut import LocalWorker, PendingOutcome, Reservation
from sagaflow.transport.publisher import Publication, Publisher, publish_unstored

BATCH = 512
"""About how many inputs are committed together."""
ANSWER_BYTES = 32 << 20
"""About how much one batch may send to clients, beyond one answer for each run."""


_EVIDENCE = ""
"""The name of the lane for evidence, which is never held."""


class Pipeline:
    """It does its work in `tasks`. The test kit runs it too, with another publisher and clock."""

    def __init__(self, app: App, resources: Resources, publisher: Publisher, tasks: Tasks) -> None:
        self.relay = Relay(resources, publisher, list(app.sagas))
        self.refusals = Refusals(resources, publisher, app.sagas)
        self._resources = resources
        self._publisher = publisher
        self._tasks = tasks
        self._early = EarlyRequests(app, resources)
        self._searches = Searches(resources, publisher, tasks)
        self._backlogs = SharedBacklogs(resources)
        self._processor = RunProcessor(app, resources, self._backlogs.known)
        self._store = resources.database.runs(resources.namespace)
        self._versions = [(saga.name, saga.version) for saga in app.all_sagas()]
        self._locking = [(saga.name, saga.version) for saga in app.all_sagas() if saga.locks]
        self._lanes: dict[str, Lane] = defaultdict(Lane)
        self._is_running = False
        self._eras: Eras = {}
        self._held: Collection[str] = ()
        self._worker: LocalWorker | None = None

    def connect(self, worker: LocalWorker) -> None:
        self._worker = worker

    def set_eras(self, eras: Eras, held: Collection[str]) -> None:
        """Held sagas take nothing but evidence."""
        self._eras, self._held = eras, held

    # Taking inputs

    async def receive(self, messages: Sequence[Message]) -> None:
        """Apply the messages of one delivery, which are all for one saga. When it returns, they can be acked."""
        if not (messages := await self._for_the_rules(messages)):
            return
        inputs: list[Addressed] = [(message.id, message) for message in messages]
        submission = self._submit(messages[0].saga, inputs)
        await submission.applied
        for publish in submission.before_ack:
            await publish

    async def _for_the_rules(self, messages: Sequence[Message]) -> list[Message]:
        """Deal with receipts, searches and requests that have come before their run. Return the rest."""
        rest: list[Message] = []
        receipts: list[Start] = []
        for message in messages:
            if isinstance(message, Start) and message.told:
                receipts.append(message)
            elif isinstance(message, Query) and message.search:
                self._searches.take(message, message.search)
            else:
                rest.append(message)
        if receipts:
            await self.refusals.take_receipts(receipts)
        return await self._early.hold_back(rest) if any(map(may_be_early, rest)) else rest

    async def take_reply(self, reply: Reply, pending: PendingOutcome | None = None) -> None:
        """From the worker in this process. If the era has changed, the run is going to repeat its command."""
        if pending and not self._lanes[reply.saga].takes_inputs:
            return  # An outcome must not wait for the broker.
        submission = self._submit(reply.saga, [(reply.id, reply)])
        submission.outcome, submission.is_local = pending, True
        self._publisher.learn_pace(reply)
        try:
            await submission.applied
        except Interrupted:
            return

    async def take_evidence(self, evidence: Sequence[Evidence]) -> bool:
        """Return whether the runs lacked any of it."""
        submission = self._submit(_EVIDENCE, [(one.id, one) for one in evidence])
        await submission.applied
        return submission.is_behind

    def _takes_timers(self, saga: str) -> bool:
        return self._lanes[saga].takes_timers and saga not in self._held

    async def wake(self) -> bool:
        """Queue the runs whose timers are due or whose locks are free. Return True if there may be more."""
        versions = [version for version in self._versions if self._takes_timers(version[0])]
        due = await self._store.due(versions, self._resources.clock(), BATCH, self._not_to_wake())
        if due or self._backlogs.has_news:
            await self._backlogs.exchange()
        self._submit_own([(saga, id, Wake()) for saga, id in due])
        return await self._grant_locks() or len(due) == BATCH

    async def _grant_locks(self) -> bool:
        versions = [version for version in self._locking if self._takes_timers(version[0])]
        granted = await self._store.granted(versions, BATCH, self._not_to_wake()) if versions else []
        self._submit_own([(saga, id, Grant(epoch)) for saga, id, epoch in granted])
        return len(granted) == BATCH

    def _not_to_wake(self) -> list[str]:
        return [
            *self._processor.tidy(),
            *(id for lane in self._lanes.values() if lane.takes_timers for id in lane.busy),
        ]

    def _submit_own(self, found: list[tuple[str, str, RunInput]]) -> None:
        """Submit inputs that no delivery waits for."""
        by_saga: dict[str, list[Addressed]] = defaultdict(list)
        for saga, id, input in found:
            by_saga[saga].append((id, input))
        for saga, inputs in by_saga.items():
            self._lanes[saga].busy.update(id for id, _ in inputs)
            self._submit(saga, inputs).is_own = True

    def _submit(self, saga: str, inputs: list[Addressed]) -> Submission:
        submission = Submission(saga, self._eras.get(saga), inputs, asyncio.get_running_loop().create_future())
        self._lanes[saga].waiting.append(submission)
        self._start()
        return submission

    # Committing them

    def _start(self) -> None:
        if not self._is_running:
            self._is_running = True
            self._tasks.spawn(self._run())

    async def _run(self) -> None:
        """Commit one batch at a time. What arrives meanwhile makes the next, so nothing waits for a batch to fill."""
        try:
            while batch := self._next_batch():
                try:
                    await self._process(batch)
                except Exception as error:
                    for lane, submission in batch:
                        lane.fail(submission, error)
        finally:
            self._is_running = False

    def _next_batch(self) -> list[tuple[Lane, Submission]]:
        """Take submissions from each lane in turn. The lane that came first comes last the next time."""
        lanes = {saga: lane for saga, lane in self._lanes.items() if lane.waiting and lane.takes_inputs}
        if len(lanes) > 1:
            first = next(iter(lanes))
            self._lanes[first] = self._lanes.pop(first)
        batch: list[tuple[Lane, Submission]] = []
        size = 0
        while size < BATCH and (ready := [lane for lane in lanes.values() if lane.waiting]):
            for lane in ready:
                batch.append((lane, submission := lane.waiting.popleft()))
                size += len(submission.inputs)
        return batch

    async def _process(self, batch: list[tuple[Lane, Submission]]) -> None:
        in_doubt: list[Reservation] = []
        try:
            applied = await retry_while_unavailable(partial(self._apply, batch, in_doubt))
        finally:
            for reservation in in_doubt:  # A later try has waited for the rows, so the earlier one is decided.
                reservation.start_if_committed()
        # A reply that came by the shortcut says nothing of how far its participant has got in the broker's queue.
        local = {id for _, submission in batch if submission.is_local for id, _ in submission.inputs}
        self._backlogs.add(
            news for id, run in applied.items() for news in run.news if id not in local or isinstance(news[1], Tail)
        )
        self._publish(batch, applied)
        for lane, submission in reversed(batch):
            if submission.saga == _EVIDENCE:
                submission.is_behind |= any(applied[id].is_behind for id in applied)
            lane.mark_applied(submission, applied)
        if any(run.moved_locks for run in applied.values()):
            # This cannot wait for the next poll, or a contended lock would stand idle until then.
            await retry_while_unavailable(self._grant_locks)

    async def _apply(self, batch: list[tuple[Lane, Submission]], in_doubt: list[Reservation]) -> dict[str, Applied]:
        """The era can change while a batch waits for the database, so this looks at it before each try."""
        inputs: dict[str, list[RunInput]] = defaultdict(list)
        outcomes: dict[str, list[PendingOutcome]] = defaultdict(list)
        for lane, submission in batch:
            if submission.outcome and submission.outcome.is_withdrawn:
                submission.inputs = []
            elif submission.saga in self._held or submission.era != self._eras.get(submission.saga):
                lane.fail(submission, Interrupted())
            elif submission.inputs and (outcome := submission.outcome):
                outcomes[outcome.reply.id].append(outcome)
            for id, input in submission.inputs:
                inputs[id].append(input)
        joint = JointCommit(self._worker, inputs, outcomes, in_doubt) if self._worker else None
        return await self._processor.apply(inputs, self._eras, joint)

    # Publishing what they owe

    def _publish(self, batch: list[tuple[Lane, Submission]], applied: dict[str, Applied]) -> None:
        messages: dict[Lane, list[Envelope]] = defaultdict(list)
        rows: dict[Lane, list[tuple[int, Envelope]]] = defaultdict(list)
        unpublished, before_ack = applied.copy(), {}
        refusals = [refusal for run in applied.values() for refusal in run.refusals]
        answering = self._tasks.spawn(self.refusals.answer(refusals)) if refusals else None
        for lane, submission in batch:
            for id, _ in submission.inputs:
                if run := unpublished.pop(id, None):
                    messages[lane] += _without_excess_answers(run, len(applied))
                    rows[lane] += run.outbox_rows
                    # Dead letters, and starts that are passed on, exist only in the deliveries that brought them.
                    starts = [message for message in run.messages if isinstance(message, Start)]
                    if starts or run.dead_letters:
                        before_ack[id] = self._tasks.spawn(publish_unstored(self._publisher, starts, run.dead_letters))
                if id in before_ack:
                    submission.before_ack.append(before_ack[id])
                if answering and id in applied and applied[id].refusals:
                    submission.before_ack.append(answering)
        for lane in messages:
            self._publish_until_confirmed(lane, messages[lane])
            self._publish_once(lane, messages[lane], rows[lane])

    def _publish_once(self, lane: Lane, messages: list[Envelope], rows: list[tuple[int, Envelope]]) -> None:
        """One try is enough for outbox rows, and for a child's report to a parent that has asked and will ask again."""
        reports = [message for message in messages if isinstance(message, ChildReport)]
        for publication in (*self.relay.publish(rows), *self._publisher.try_send(reports)):
            self._track(lane, publication, [], uses_room=True)

    def _publish_until_confirmed(self, lane: Lane, messages: list[Envelope]) -> None:
        """Commands, markers and answers. Their timers are slow, so this process keeps trying while it lives."""
        messages = [message for message in messages if not isinstance(message, Start | ChildReport)]
        for publication in self._publisher.send(messages):
            sent = [messages[position] for position in publication.positions]
            ids = [m.parent.id if isinstance(m, ChildCommand) else m.id for m in sent if isinstance(m, _TIMED)]
            # Markers go to the saga's own queues, which only this lane empties. Counting them could deadlock it.
            self._track(lane, publication, ids, uses_room=not isinstance(sent[0], Marker))

    def _track(self, lane: Lane, publication: Publication, ids: list[str], *, uses_room: bool) -> None:
        """Keep those runs busy until the publication is over, and count its size against the lane if it uses room."""
        size = max(publication.size, LEAST_MESSAGE_BYTES * len(publication.positions)) if uses_room else 0
        lane.unconfirmed_bytes += size
        lane.busy.update(ids)
        if not lane.takes_inputs:
            lane.withdraw_outcomes()

        def release() -> None:
            lane.unconfirmed_bytes -= size
            lane.release(ids)
            if lane.waiting:
                self._start()

        publication.when_over(release)


_TIMED = (Command, ChildCommand, Marker)
"""The messages that a run's own timers would send again."""


def _without_excess_answers(run: Applied, runs_in_batch: int) -> Sequence[Envelope]:
    """Each answer can be as large as its run. The clients whose answers are dropped ask again."""
    most = max(1, ANSWER_BYTES // runs_in_batch // max(run.size, 1))
    if len(run.messages) <= most:
        return run.messages
    excess = {id(m) for m in [m for m in run.messages if isinstance(m, Answer) and m.run][most:]}
    return [message for message in run.messages if id(message) not in excess]
