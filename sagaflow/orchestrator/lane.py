"""One saga's share of an orchestrator, which keeps a saga whose messages are not confirmed from holding up others."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Container, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from sagaflow.core.engine.rules import RunInput
from sagaflow.process.shortcut import PendingOutcome

MAX_UNCONFIRMED_BYTES = 8 << 20
"""Once the saga has this much waiting for the broker's confirm, its inputs wait."""
LEAST_MESSAGE_BYTES = 4 << 10
"""A message counts as at least this much, which bounds the number of small ones."""
MAX_BUSY_RUNS = 4096
"""Once this many of the saga's runs are busy, none of its runs is woken."""

Addressed: TypeAlias = tuple[str, RunInput]
"""The id of a run, and an input for it."""


class Interrupted(Exception):
    """The saga has a new era, or is held. Some of the submission's inputs may not have been applied."""


@dataclass
class Submission:
    """The inputs of one delivery, or of one poll for timers."""

    saga: str
    era: float | None
    """The saga's era when they were submitted."""
    inputs: list[Addressed]
    """Those that have not been applied yet."""
    applied: asyncio.Future[None]
    is_own: bool = False
    """It comes from a poll, so its runs are busy until their inputs are applied."""
    before_ack: list[Awaitable[object]] = field(default_factory=list)
    """Publishes that nothing in the database stands behind, so the delivery is acked only after them."""
    is_behind: bool = False
    """They are evidence, and some of it is of calls that their runs lack."""
    is_local: bool = False
    """The one input is a reply from the worker in this process."""
    outcome: PendingOutcome | None = None
    """That reply's record, if it is to be committed with it."""


class Lane:
    def __init__(self) -> None:
        self.waiting: deque[Submission] = deque()
        self.unconfirmed_bytes = 0
        self.busy: Counter[str] = Counter()
        """The runs not to wake: those with a wake-up waiting here, or with a command or a marker unconfirmed.

        So copies of a message do not pile up, and a command that has not reached its queue misses no deadline.
        """

    @property
    def takes_inputs(self) -> bool:
        return self.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES

    @property
    def takes_timers(self) -> bool:
        return len(self.busy) < MAX_BUSY_RUNS

    def mark_applied(self, submission: Submission, applied: Container[str]) -> None:
        """Finish the submission, or put it back at the front with the inputs of the runs that were left out."""
        self._drop_inputs(submission, applied)
        if submission.inputs:
            self.waiting.appendleft(submission)
        elif not submission.applied.done():
            submission.applied.set_result(None)

    def withdraw_outcomes(self) -> None:
        """Let their workers store them, since this lane may take nothing for a long time."""
        for submission in self.waiting:
            if submission.outcome and not submission.applied.done():
                submission.outcome.is_withdrawn = True
                submission.applied.set_result(None)

    def fail(self, submission: Submission, error: Exception) -> None:
        self._drop_inputs(submission, {id for id, _ in submission.inputs})
        if submission.is_own and isinstance(error, Interrupted):
            submission.applied.cancel()  # Nothing waits for it, and a later poll finds its runs again.
        elif not submission.applied.done():
            submission.applied.set_exception(error)

    def _drop_inputs(self, submission: Submission, ids: Container[str]) -> None:
        if submission.is_own:
            self.release(id for id, _ in submission.inputs if id in ids)
        submission.inputs = [(id, input) for id, input in submission.inputs if id not in ids]

    def release(self, ids: Iterable[str]) -> None:
        for id in ids:
            self.busy[id] -= 1
            if not self.busy[id]:
                del self.busy[id]
