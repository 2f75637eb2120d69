"""The operations on eras. An era is a stretch of a database's history in which it is known to have lost nothing.

A restart, a promotion or a restore ends it. Each saga has its own row, and so has each participant's inbox.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Protocol

PATIENCE_AFTER_RESTART = 5.0
"""After a mere restart, a saga waits only this long for its participants' answers."""
ASK_AFTER_RESTART_FOR = 3600.0
RETIRED_AFTER = 86400.0
"""An era that ended this long before the others were last renewed is of a saga or a participant that is gone."""


class Cause(StrEnum):
    """What ended an era, from the least sign of a loss to the most."""

    RESTART = "restart"
    """The server was back within a minute of the era's last renewal, so it has most likely lost nothing."""
    LATE_RESTART = "late restart"
    """It may have been down for long, or may have started on a snapshot of its disk."""
    PROMOTION = "promotion"
    RESTORE = "restore"
    LOST_COMMITS = "lost commits"
    """A running process remembers a write that the database no longer has."""


@dataclass
class Question:
    """The inquiry to the participant of one step."""

    state: Literal["open", "answered", "incomplete", "waived"] = "open"
    after: str | None = None
    """Where the next page of its answer begins."""
    ask_at: float = 0
    """When to ask it again."""
    has_gaps: bool = False
    """A page so far was incomplete."""


@dataclass
class Rewind:
    """What is known of how an era began."""

    cause: Cause
    since: float
    """The database has everything that was committed before this time."""
    questions: dict[str, Question] = field(default_factory=dict)
    """By contract."""
    is_behind: bool = False
    """A participant has known of a call that the database lacked."""

    def awaited(self) -> list[str]:
        """The contracts whose answers are needed. One that can only be incomplete matters once a loss is certain."""
        has_lost = self.is_behind or self.cause in (Cause.RESTORE, Cause.LOST_COMMITS)
        states = ("open", "incomplete") if has_lost and self.cause is not Cause.RESTART else ("open",)
        return [contract for contract, question in self.questions.items() if question.state in states]


@dataclass
class Era:
    subject: str
    """The name of a saga, or `inbox_of` a participant."""
    began_at: float
    """This also names the era, and puts it in order with others."""
    alive_at: float = 0
    """When a process last saw that it had not ended."""
    revision: int = 0
    rewind: Rewind | None = None
    """None in a first era."""
    ended_by: Cause | None = None
    """It is set if the era is over, and no process has begun the next one yet."""

    def is_asking(self, now: float) -> bool:
        if self.rewind is None or not self.rewind.awaited():
            return False
        return self.rewind.cause is not Cause.RESTART or now < self.began_at + ASK_AFTER_RESTART_FOR

    def holds_runs(self, now: float) -> bool:
        """Whether the saga's runs must not move yet."""
        if self.ended_by:
            return self.ended_by is not Cause.RESTART or now < self.alive_at + PATIENCE_AFTER_RESTART
        if self.rewind is None or not self.rewind.awaited():
            return False
        return self.rewind.cause is not Cause.RESTART or now < self.began_at + PATIENCE_AFTER_RESTART


def in_use(eras: dict[str, Era]) -> dict[str, Era]:
    latest = max((era.alive_at for era in eras.values()), default=0)
    return {name: era for name, era in eras.items() if not era.ended_by or era.alive_at > latest - RETIRED_AFTER}


def inbox_of(participant: str) -> str:
    return f"{participant}/inbox"


def is_inbox(subject: str) -> bool:
    return subject.endswith("/inbox")


class EraStore(Protocol):
    async def read(self) -> dict[str, Era]:
        """The latest era of each subject."""

    async def keep_alive(self, subjects: Sequence[str]) -> None:
        """Note that these eras still last, if they do."""

    async def begin(self, era: Era) -> bool:
        """Store it in place of the era of the revision before, and make due the saga's runs that await a reply."""

    async def update(self, era: Era) -> bool:
        """Store its `rewind`, if it still lasts and is one revision ahead of its row."""

    async def end_all(self, since: float) -> None:
        """Make it look as if the database had been restored to that time."""
