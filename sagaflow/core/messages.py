"""The envelopes that travel between processes. docs/wire.md describes them for other implementations."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from sagaflow.core.limits import Contract, Count, Labels, Line, Name, Seconds, Text, Time
from sagaflow.core.payload import Payload
from sagaflow.core.state import Direction, Outcome
from sagaflow.core.step import Retry
from sagaflow.core.view import Report

WIRE_VERSION = 1


@dataclass(kw_only=True)
class _Envelope:
    v: Literal[1] = 1


@dataclass(kw_only=True)
class _AboutRun(_Envelope):
    saga: Name
    id: Line


@dataclass(kw_only=True)
class _AboutCall(_AboutRun):
    uid: Name
    contract: Contract
    step: Line
    direction: Direction
    round: Annotated[Count, Field(ge=1)]


@dataclass(kw_only=True)
class Command(_AboutCall):
    """Orchestrator to participant: do or undo a step. With `settle`: do not run it, say what became of it."""

    type: Literal["command"] = "command"
    settle: bool = False
    sent_at: Time
    failed_round: Count = 0
    """The last round that is known to have ended in `Failed`."""
    deadline: Seconds
    retry: Retry
    keep: bool = False
    input: Payload = None
    result: Payload = None
    """In a compensation: the action's result."""
    action_key: Line | None = None


@dataclass(kw_only=True)
class Reply(_AboutCall):
    """Participant to orchestrator."""

    type: Literal["reply"] = "reply"
    outcome: Outcome
    result: Payload = None
    key: Line | None = None
    attempts: Count = 0
    code: Text | None = None
    message: Text | None = None
    wait: Seconds | None = None
    """With `alive` and `retrying`: the deadline starts afresh this long from now."""
    quick: bool = False
    """The participant takes packs for this step and direction."""


@dataclass(kw_only=True)
class Marker(_AboutRun):
    """Orchestrator to itself, behind the replies that were waiting when a deadline passed."""

    type: Literal["marker"] = "marker"
    uid: Name
    at: Time


@dataclass(kw_only=True)
class _Question(_AboutRun):
    client: Name | None = None
    """Where the answer goes, if one is wanted."""
    request: Name = "0"


@dataclass(kw_only=True)
class Start(_Question):
    """Client to orchestrator. It is answered when the run is recorded, and again when it comes to rest."""

    type: Literal["start"] = "start"
    version: Annotated[Count, Field(ge=1)] | None = None
    input: Payload = None
    labels: Labels = field(default_factory=dict)


@dataclass(kw_only=True)
class Query(_Question):
    """Client to orchestrator: report on a run, now or (`wait`) once it is final or stopped."""

    type: Literal["query"] = "query"
    wait: bool = False


class Verb(StrEnum):
    RETRY = "retry"
    SETTLE = "settle"
    CANCEL = "cancel"
    RESOLVE = "resolve"
    ABANDON = "abandon"


@dataclass(kw_only=True)
class Action(_Question):
    """A person's action on a run."""

    type: Literal["action"] = "action"
    verb: Verb
    by: Line
    why: Text | None = None
    stop: Count | None = None
    """The stop that it answers. `retry` and `resolve` need one."""
    done: bool | None = None
    """With `resolve`: whether the step happened."""
    result: Payload = None


@dataclass(kw_only=True)
class Answer(_Envelope):
    """Orchestrator to client. With neither `run` nor `error`, it says that a start is recorded."""

    type: Literal["answer"] = "answer"
    client: Name
    request: Name
    run: Report | None = None
    error: Literal["conflict", "invalid", "not_found", "refused"] | None = None
    message: str | None = None


Question: TypeAlias = Start | Query | Action
Envelope: TypeAlias = Command | Reply | Marker | Start | Query | Action | Answer
