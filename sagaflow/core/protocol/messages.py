"""The envelopes that travel between processes. docs/wire.md describes them for other implementations."""

from enum import StrEnum
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import field

from sagaflow.core.protocol.evidence import Evidence, Findings, Inquiry
from sagaflow.core.protocol.keys import record_key
from sagaflow.core.protocol.limits import (
    MAX_PAGE,
    Contract,
    Count,
    Labels,
    Line,
    Name,
    Ordinal,
    Seconds,
    Text,
    Time,
    Trace,
)
from sagaflow.core.protocol.payload import Meta, Payload
from sagaflow.core.protocol.plan import RetryPolicy
from sagaflow.core.protocol.report import Report
from sagaflow.core.protocol.state import Hop, Parent
from sagaflow.core.protocol.status import Direction, Failure, Outcome, Reason, Status
from sagaflow.core.protocol.structs import Struct, always_written

WIRE_VERSION = 1


class _Envelope(Struct, kw_only=True, tag_field="type"):
    v: Annotated[int, msgspec.Meta(ge=WIRE_VERSION, le=WIRE_VERSION)] = always_written(WIRE_VERSION)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class _AboutRun(_Envelope, kw_only=True):
    saga: Name
    id: Line


class _AboutCall(_AboutRun, kw_only=True):
    uid: Name
    contract: Contract
    step: Line
    direction: Direction
    round: Ordinal


class Event(_Envelope, kw_only=True, tag="event"):
    """To every service that subscribes to its name."""

    name: Name
    id: Name
    at: Time
    correlation_id: Line
    """Shared by everything that follows from one first run."""
    causation_id: Line | None = None
    """The id of the event that led to it, the idempotency key of the step that emitted it, or the run's id."""
    round: Ordinal = always_written(1)
    """A dead letter has the next round, so that a subscriber tries again when it is replayed."""
    trace: Trace | None = None
    context: Labels | None = None
    data: Payload = None
    data_meta: Meta | None = None
    subtypes: list[Name] | None = None
    """In the copy for a base class: the more specific names that this event also has, most specific first."""
    emitted_by: Name | None = None
    """With `subtypes`: the saga whose step emitted it. This copy does not start that saga again."""
    class_path: Line | None = None
    """The emitter's class, if `name` was taken from it. A subscriber uses it only to warn of a clash."""


class Command(_AboutCall, kw_only=True, tag="command"):
    """Orchestrator to participant: do or undo a step. With `settle`: do not run it, say what became of it."""

    settle: bool = always_written(False)
    hold: bool | None = None
    """Neither run nor settle it, but store no hop for it: its choreographed run has been stopped."""
    sent_at: Time
    failed_round: Count = always_written(0)
    """The last round that is known to have ended in `Failed`, or after which the input was corrected."""
    deadline: Seconds
    retry: RetryPolicy
    keep: bool = always_written(False)
    """A rollback passes over this step, so it need not know whether an earlier attempt had its effect."""
    input: Payload = None
    input_meta: Meta | None = None
    result: Payload = None
    """In a compensation: the action's result."""
    result_meta: Meta | None = None
    action_key: Line | None = None
    failure: Failure | None = None
    """In a compensation: what began the rollback."""
    correlation_id: Line | None = None
    """None: the run's id."""
    trace: Trace | None = None
    context: Labels | None = None
    event: Event | None = None
    """A subscriber's inbox takes an event as a command. This is that event, less its data."""
    hop: Hop | None = None
    """From a participant in a choreography: the run, for the receiver to move on."""
    watcher: tuple[Name, Name] | None = None
    """With `hop`: the client and request of the start that set the run going, or going again."""
    sender: Name | None = None
    """With `hop`: where to send a `Pace`."""
    era: Time | None = None
    """When the era began in which an orchestrator sent it. An inquiry from a later era makes participants refuse it."""
    callers: tuple[Evidence, ...] | None = None
    """In a child run: the call that each run above it is making."""
    inquiry: Inquiry | None = None
    """With `settle` and `era`: it is about no run. A participant that does not know this field answers `blocked`."""

    @property
    def is_from_orchestrator(self) -> bool:
        """If it is not, it is an event or comes from a neighbour, and perhaps nobody will ever send it again."""
        return self.event is None and self.hop is None


class Reply(_AboutCall, kw_only=True, tag="reply"):
    """Participant to orchestrator."""

    outcome: Outcome
    result: Payload = None
    result_meta: Meta | None = None
    key: Line | None = None
    attempts: Count = 0
    code: Text | None = None
    message: Text | None = None
    doubt: bool | None = None
    """With `failed`, from a `keep` step: an earlier attempt may have had its effect, so the key must not change."""
    wait: Seconds | None = None
    """With `alive` and `retrying`: the deadline starts afresh this long from now."""
    running_for: Seconds | None = None
    """With `alive`: it is no heartbeat, but says that the attempt began this long ago. The deadline runs from then."""
    quick: bool = False
    """The participant takes packs for this step and direction."""
    hop: Hop | None = None
    """The participant has moved the run on itself, to this state."""
    chained: bool | None = None
    """The command came from a participant, so no orchestrator need exist."""
    sent_at: Time | None = None
    """By the participant's clock. It is used only to report clocks that disagree."""
    findings: Findings | None = None
    """The answer to an `inquiry`."""


class Pace(_Envelope, kw_only=True, tag="pace"):
    """Participant to participant, in a choreography: what `Reply.quick` tells an orchestrator."""

    client: Name
    contract: Contract
    direction: Direction
    quick: bool


class ChildCommand(_AboutRun, kw_only=True, tag="child_command"):
    """A run to its child: start or retry; with `settle`, cancel; or, in the direction `undo`, roll back."""

    parent: Parent
    version: Ordinal
    direction: Direction
    round: Count
    settle: bool = False
    abandoned: bool | None = None
    """The parent, or a run above it, has been abandoned, and waits for a report with `rested`."""
    input: Payload = None
    input_meta: Meta | None = None
    failure: Failure | None = None
    """What began the parent's rollback, if it has one."""
    callers: tuple[Evidence, ...] | None = None
    """The parent's call, after those of the runs above the parent."""
    sent_at: Time | None = None
    """One from before the present era is dropped, since the change that sent it may have been lost."""
    labels: Labels = field(default_factory=dict)
    correlation_id: Line
    trace: Trace | None = None
    context: Labels | None = None


class ChildReport(_AboutRun, kw_only=True, tag="child_report"):
    """A child run to its parent, when it comes to rest or moves again."""

    uid: Name
    step: Line
    child: Line
    revision: Count
    rested: tuple[Direction, Count] | None = None
    """The child has applied the command of this direction and round, and it and its descendants are at rest."""
    status: Status
    reason: Reason | None = None
    failure: Failure | None = None
    output: Payload = None
    output_meta: Meta | None = None
    sent_at: Time | None = None
    """As in `ChildCommand`."""


MarkerQueue: TypeAlias = Literal["replies", "hops", "requests"]


class Marker(_AboutRun, kw_only=True, tag="marker"):
    """Orchestrator to itself, behind the messages that were waiting when a timer ran out."""

    uid: Name
    at: Time
    behind: MarkerQueue = "replies"


class _Request(_AboutRun, kw_only=True):
    client: Name | None = None
    """Where the answer goes, if one is wanted."""
    request: Name = "0"
    awaited: bool | None = None
    """The caller is waiting for the answer, and sends a receipt if it gets a refusal."""
    again: bool | None = None
    """Its run was not found before. If the run's start is still in the outbox, this request waits for it."""


class Start(_Request, kw_only=True, tag="start"):
    """Client to orchestrator. It is answered when the run is recorded, and again when it comes to rest."""

    version: Ordinal | None = None
    input: Payload = None
    input_meta: Meta | None = None
    labels: Labels = field(default_factory=dict)
    choreographed: bool = False
    """It goes to the saga's first participant."""
    probe: bool | None = None
    """Create no run, and answer only if it exists. Sent for a start with `tx=`, and after a start's answer is lost."""
    told: bool | None = None
    """With `probe`: it is no start, but the receipt for the refusal of the request that has this client and name."""
    checked: Literal["runs", "hops"] | None = None
    """For a saga with versions in both modes: an orchestrator has no run of this id, or has sent it behind the hops."""
    correlation_id: Line | None = None
    causation_id: Line | None = None
    trace: Trace | None = None
    context: Labels | None = None


class Search(Struct):
    """The saga's runs that meet every condition that is given, newest first."""

    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]
    status: Status | None = None
    labels: Labels | None = None
    after: Line | None = None
    """The id of the last run of the page before."""


class Query(_Request, kw_only=True, tag="query"):
    """Client to orchestrator: report on a run, now or (`wait`) once it is final or stopped."""

    wait: bool = False
    chained: bool | None = None
    """A first participant asks on behalf of a client that has repeated its start."""
    search: Search | None = None
    """Report on these runs, and not on the one that `id` names."""


class Verb(StrEnum):
    RETRY = "retry"
    SETTLE = "settle"
    CANCEL = "cancel"
    RESOLVE = "resolve"
    ABANDON = "abandon"
    SIGNAL = "signal"


class Action(_Request, kw_only=True, tag="action"):
    """A person's action on a run, or a signal."""

    verb: Verb
    by: Line
    why: Text | None = None
    stop: Count | None = None
    """The stop that it answers. `retry` and `resolve` need one."""
    step: Line | None = None
    """With `signal`: its name. With `resolve` or `input`: which step, if there are several."""
    done: bool | None = None
    """With `resolve`: whether the step happened."""
    result: Payload = None
    result_meta: Meta | None = None
    input: Payload = None
    """With `retry`: a corrected input for the step that did not happen."""
    input_meta: Meta | None = None
    committed: bool | None = None
    """It comes from its caller's transaction. So it waits a while for its run, and is a dead letter if refused."""
    deferrals: Count = 0
    """How often it has waited for its run."""
    then: "list[Action] | None" = None
    """Later actions on the same run. They travel with it, so that no orchestrator can take them in another order."""


class Answer(_Envelope, kw_only=True, tag="answer"):
    """Orchestrator to client. With no `run`, `runs` or `error`, it says that a start is recorded."""

    client: Name
    request: Name
    run: Report | None = None
    runs: list[Report] | None = None
    """What a search found."""
    next: Line | None = None
    """With `runs`: the `after` of the next page, if there is one."""
    existed: bool | None = None
    """The start was a repeat."""
    error: Literal["conflict", "invalid", "not_found", "refused", "behind", "unavailable"] | None = None
    message: str | None = None
    receipt: Literal["requests", "starts"] | None = None
    """With `error`: the queue for the caller's receipt. If none comes, the request becomes a dead letter."""


Request: TypeAlias = Start | Query | Action
Envelope: TypeAlias = (
    Command | Reply | Marker | Start | Query | Action | Answer | Event | Pace | ChildCommand | ChildReport
)


def key_of(command: Command) -> str:
    return record_key(command.uid, command.step, command.direction)
