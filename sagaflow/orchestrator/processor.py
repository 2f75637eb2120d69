"""Applying inputs to stored runs: load them, apply the rules, and save all their changes in one write.

No lock is taken. A processor computes from the run as it last saw it, and writes by compare-and-set. If the write
loses, or there is nothing to write and so nothing that would show the copy to be current, it loads the run and
computes again.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from sagaflow.concurrency.batcher import isolate
from sagaflow.core.definition.app import App
from sagaflow.core.engine import rules
from sagaflow.core.engine.backlog import Backlogs, News, Tail
from sagaflow.core.engine.outgoing import needs_outbox
from sagaflow.core.engine.rules import Grant, Refusal, RunInput, TransitionResult, Wake
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import ChildCommand, Envelope, Marker, Start
from sagaflow.core.protocol.state import Entry, RunState
from sagaflow.core.protocol.status import AT_REST, FINAL
from sagaflow.orchestrator import damaged_runs
from sagaflow.orchestrator.cache import RunCache
from sagaflow.orchestrator.choreography import MODE
from sagaflow.orchestrator.shortcut import JointCommit
from sagaflow.process import tracing
from sagaflow.process.environment import Resources
from sagaflow.process.error_reports import log_code_errors
from sagaflow.store.runs import Change, Saved, SizedRun

Eras: TypeAlias = Mapping[str, float]
"""When the present era of each saga began."""

LOAD_BYTES = 8 << 20
"""How much of runs' journals is read at once."""
QUARANTINE_FOR = 60.0
"""How long a run that cannot be loaded or stored is not woken."""
_REPEATED = (Wake, Grant, Marker, Evidence)
"""The inputs that are no loss, and so never become dead letters."""


class Applied(NamedTuple):
    """What is left to do for a run whose inputs have been applied and committed."""

    messages: Sequence[Envelope] = ()
    """To publish."""
    outbox_rows: Sequence[tuple[int, Envelope]] = ()
    """To publish, and then to remove from the outbox."""
    dead_letters: Sequence[tuple[Envelope, str]] = ()
    moved_locks: bool = False
    size: int = 0
    """The length of the run's journal."""
    refusals: Sequence[Refusal] = ()
    news: Sequence[News] = ()
    is_behind: bool = False


class RunProcessor:
    """Call `apply` from one task at a time."""

    def __init__(self, app: App, resources: Resources, backlogs: Backlogs) -> None:
        self._sagas = app.sagas
        self._backlogs = backlogs
        self._resources = resources
        self._log = resources.log
        self._store = resources.database.runs(resources.namespace)
        self._cache = RunCache()
        self._eras: Eras = {}
        self._quarantined: dict[str, float] = {}

    def tidy(self) -> list[str]:
        """Drop what has expired, and return the ids of the runs that are still in quarantine."""
        self._cache.forget_idle(now := self._resources.clock())
        self._quarantined = {id: until for id, until in self._quarantined.items() if until > now}
        return list(self._quarantined)

    async def apply(
        self, inputs: Mapping[str, list[RunInput]], eras: Eras | None = None, joint: JointCommit | None = None
    ) -> dict[str, Applied]:
        """Apply each run's inputs. A run that is left out of the result must be passed in again.

        That happens if the runs are too large to load together, or if the database goes down part of the way.
        """
        applied: dict[str, Applied] = {}
        if (eras := eras or {}) != self._eras:
            self._eras, self._cache = eras, RunCache()
        try:
            await isolate(
                partial(self._commit, applied, joint), list(inputs.items()), partial(self._quarantine, applied, joint)
            )
        except Unavailable:
            if not applied:
                raise
        return applied

    async def _commit(
        self, applied: dict[str, Applied], joint: JointCommit | None, groups: Sequence[tuple[str, list[RunInput]]]
    ) -> None:
        pending = {id: inputs for id, inputs in groups if id not in applied}
        known = {id: self._cache.get(id) for id in pending}
        # A start is taken to be of a new run. If it is not, the write loses.
        to_load = [id for id in pending if not known[id] and not _begins_run(pending[id])]
        while pending:
            loaded = await self._store.refresh({id: known[id] for id in to_load}, LOAD_BYTES) if to_load else {}
            known |= loaded
            for id in set(to_load) - loaded.keys():
                del pending[id]

            results = {id: self._apply_rules(known[id], inputs) for id, inputs in pending.items()}
            changes = {id: self._change(known[id], r, r.run) for id, r in results.items() if r.changed and r.run}
            if (saved := await self._save(list(changes.values()), results, joint)) is None:
                to_load = []
                continue
            for id, result in results.items():
                if id in saved:
                    applied[id] = self._after_save(known[id], result, changes[id], saved[id], joint)
                elif not pending[id]:  # Its one input was a reply that has been withdrawn.
                    applied[id] = Applied()
                elif id in loaded and not result.changed:
                    self._cache.put(id, known[id])
                    applied[id] = Applied(
                        result.messages,
                        (),
                        result.rejected,
                        False,
                        _size(known[id]),
                        result.refusals,
                        result.news,
                        result.is_behind,
                    )
                else:
                    continue
                del pending[id], known[id]
            to_load = list(pending)

    async def _save(
        self, changes: list[Change], results: Mapping[str, TransitionResult], joint: JointCommit | None
    ) -> dict[str, Saved] | None:
        """None if it failed with inbox records, which have then been withdrawn."""
        if joint and (records := joint.records_for(results)) != []:
            return await joint.commit(partial(self._store.save, changes), records)
        return await self._store.save(changes) if changes else {}

    def _apply_rules(self, known: SizedRun | None, inputs: list[RunInput]) -> TransitionResult:
        run, uid = (known.run, "") if known else (None, self._resources.mint())
        if run and run.damage:
            self._log.error("run's record is damaged", run_id=run.origin.id, problem=run.damage)
            self._quarantined[run.origin.id] = self._resources.clock() + QUARANTINE_FOR
            return damaged_runs.apply(run, inputs, self._resources.clock())
        return rules.apply(self._sagas, run, inputs, self._resources.clock(), uid, MODE, self._backlogs, self._eras)

    def _change(self, before: SizedRun | None, result: TransitionResult, run: RunState) -> Change:
        for_outbox = [message for message in result.messages if needs_outbox(message, run.head)]
        head, head_at = (before.run.head, before.head_at) if before else (None, None)
        return Change(run, result.entry, head, for_outbox, head_at, self._eras.get(run.origin.saga))

    def _after_save(
        self, before: SizedRun | None, result: TransitionResult, change: Change, saved: Saved, joint: JointCommit | None
    ) -> Applied:
        run = change.run
        messages: Sequence[Envelope] = result.messages
        size, head_at = _size(before) + saved.size, run.head.updated_at
        entry_at = before.entry_at if before and not change.entry else head_at
        self._cache.put(run.origin.id, SizedRun(run, size, head_at, entry_at))
        if change.entry:
            log_code_errors(self._log, result.errors)
            self._report(run, change.entry)
        if joint and (messages := joint.hand_over(result, size)) is not result.messages:
            result.news = [news for news in result.news if not isinstance(news[1], Tail)]  # It is in no queue.
        if change.for_outbox:
            messages = [message for message in messages if not needs_outbox(message, run.head)]
        rows = list(zip(saved.outbox_ids, change.for_outbox, strict=True))
        return Applied(
            messages, rows, result.rejected, change.moves_locks, size, result.refusals, result.news, result.is_behind
        )

    def _report(self, run: RunState, entry: Entry) -> None:
        """Log, count and trace the run's endings, stops and flags."""
        origin, head = run.origin, run.head
        for note in entry.notes:
            if note.event == head.status and note.event in AT_REST:
                self._resources.observer.run_rested(run)
                if tracing.is_on():
                    tracing.rested(run)
            if note.event in FINAL:
                self._log.info(f"run {note.event}", run_id=origin.id, saga=origin.saga)
            elif note.event in ("stopped", "flagged"):
                self._log.warning(
                    f"run {note.event}",
                    run_id=origin.id,
                    saga=origin.saga,
                    step=note.step,
                    reason=note.text,
                    detail=head.failure and head.failure.message,
                )

    def _quarantine(
        self,
        applied: dict[str, Applied],
        joint: JointCommit | None,
        group: tuple[str, list[RunInput]],
        error: Exception,
    ) -> None:
        id, inputs = group
        self._log.error("run cannot be loaded or stored", run_id=id, exc_info=error)
        self._cache.put(id, None)
        self._quarantined[id] = self._resources.clock() + QUARANTINE_FOR
        reason = f"its run cannot be loaded or stored: {describe(error)}"
        inputs = [one for one in inputs if not (joint and joint.is_pending(id, one))]
        applied[id] = Applied(dead_letters=[(m, reason) for m in inputs if not isinstance(m, _REPEATED)])


def _begins_run(inputs: list[RunInput]) -> bool:
    return bool(inputs) and isinstance(inputs[0], Start | ChildCommand)


def _size(known: SizedRun | None) -> int:
    return known.size if known else 0
