"""The inbox record, and the values that the inbox's rules take and return."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.messages import Command, Event, Reply
from sagaflow.core.protocol.payload import Json, Meta
from sagaflow.core.protocol.state import Hop
from sagaflow.core.protocol.status import Outcome, Status
from sagaflow.core.protocol.structs import Struct


class Record(Struct):
    """What a participant knows of one run, step and direction. It is stored as JSON, under these field names."""

    revision: int = 0
    """0 until it has been stored."""
    round: int = 0
    outcome: Outcome | None = None
    """How the round closed. None while it is open."""
    failed_round: int = 0
    """The last round that ended in `Failed` with no doubt. With the record's key, it makes the idempotency key."""
    doubt: bool = False
    """An attempt under the idempotency key may have had its effect."""
    attempts: int = 0
    """Attempts that have ended in this round."""
    crashes: int = 0
    """Attempts in this round whose worker died or froze."""
    claim: str | None = None
    """The token of the last attempt that was started."""
    lease_until: float | None = None
    parked: Command | None = None
    """The command to pass to `decide` again at `wake_at`. It is set while an attempt runs, in case its worker dies;
    between attempts; and after the outcome, until that is published."""
    wake_at: float | None = None
    copy_acked: bool | None = None
    """A copy of the command was acked while an attempt was running, so the broker may hold no copy any more."""
    result: Json = None
    code: str | None = None
    message: str | None = None
    onward: list[Command | Event] | None = None
    """What is published with the reply, and again with each replay: events, and a choreography's next command."""
    hop: Hop | None = None
    """In a choreography: the run as this outcome left it."""
    held: bool | None = None
    """In a choreography: the orchestrator has stopped the run, so the outcome gets no hop."""
    result_meta: Meta | None = None
    written_at: float | None = None
    """It tells this revision from another of the same number, which a database that has lost commits can hold.

    It is stored in a column, and not in the JSON.
    """
    saga: str | None = None
    run_id: str | None = None
    callers: tuple[Evidence, ...] | None = None
    """These three say whose call it is, for an orchestrator that has lost its own record."""

    @property
    def is_sealed(self) -> bool:
        """Whether the outcome holds for every later round: the step is done, or the run has gone on from it."""
        return self.outcome is Outcome.DONE or (self.hop is not None and self.hop.head.status is not Status.STOPPED)

    def answers(self, command: Command) -> bool:
        """Whether its outcome is the answer to the command: it is sealed, or closed in the command's round."""
        return self.is_sealed or (self.outcome is not None and self.round == command.round)

    def has_live_lease(self, now: float) -> bool:
        return self.lease_until is not None and now < self.lease_until

    def crashes_by(self, now: float) -> int:
        """The crashes so far. A lease that has run out is one more, since its worker did not renew it."""
        return self.crashes + (self.lease_until is not None and self.lease_until <= now)

    def clear_onward(self) -> None:
        """Drop what an earlier outcome sent on, because a new outcome is going to replace it."""
        self.hop = self.onward = None

    def may_be_pruned(self, command: Command, pruned_before: float) -> bool:
        """Whether there is no record, and the command is so old that its record may have been deleted."""
        return not self.revision and command.sent_at < pruned_before

    def has_parked_over(self, command: Command) -> bool:
        """Whether a command that supersedes this one is parked."""
        return self.parked is not None and supersedes(self.parked, command)


def supersedes(command: Command, other: Command) -> bool:
    """A later round supersedes an earlier one, and a settle supersedes the command of its own round."""
    return (command.round, command.settle) > (other.round, other.settle)


class Purpose(Enum):
    """Which of a step's handlers to call."""

    RUN = auto()
    RECONCILE = auto()


class Claim(Struct):
    """What a worker remembers about the attempt that it has taken on."""

    token: str
    purpose: Purpose
    command: Command
    failed_round: int
    transactional: bool
    doubt_before: bool
    """Whether an earlier attempt may have had its effect."""
    can_reconcile: bool


class Decision(Struct):
    record: Record | None = None
    """The record to write, before anything else is done."""
    reply: Reply | None = None
    claim: Claim | None = None
    """The attempt to make."""
    onward: Sequence[Command | Event] = ()
    """What to publish with the reply."""


class Verdict(Enum):
    """How a call of a handler ended."""

    DONE = auto()
    FAILED = auto()
    FAILED_FOR_CERTAIN = auto()
    """The failure covers earlier attempts too."""
    TRY_AGAIN = auto()
    RAISED = auto()
    BAD_INPUT = auto()
    """The handler was not called."""
    BAD_RESULT = auto()
    ESCAPED = auto()
    """A transactional handler ended its transaction, so some of its writes may stand."""


@dataclass
class Ending:
    verdict: Verdict
    result: Json = None
    code: str | None = None
    message: str | None = None
    after: float | None = None
    """How long `TryAgain` asked to wait."""
    events: Sequence[Event] = ()
    result_meta: Meta | None = None
