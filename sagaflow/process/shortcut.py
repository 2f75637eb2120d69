"""The way between an orchestrator and a worker in one process, which needs no broker and fewer commits.

Both apply their usual rules. A new command goes straight to the worker if that has room, and its reply comes straight
back. For a handler that is not transactional, one commit then holds the last step's outcome, the run's move and the
next step's claim. Whatever is lost in memory, the run's timer sends again through the broker.
"""

from dataclasses import dataclass
from typing import Protocol

from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.store.inbox import Write


class Reservation(Protocol):
    """A slot for a command whose run's change is not committed yet. Call exactly one of the methods."""

    @property
    def claim(self) -> Write:
        """To commit with that change."""

    def start(self) -> None: ...

    def cancel(self) -> None: ...

    def start_if_committed(self) -> None:
        """For when the commit's answer was lost."""


class LocalWorker(Protocol):
    def reserve(self, command: Command) -> Reservation | None:
        """None unless the command needs a claim, and can begin at once."""

    def accept(self, command: Command, size: int) -> bool:
        """Take a command whose change is committed, or return False. `size` is the length of its run's journal."""


@dataclass(slots=True)
class PendingOutcome:
    """A reply whose record is still to be committed. The run may act on it only in the commit that stores it."""

    reply: Reply
    record: Write
    is_committed: bool = False
    is_withdrawn: bool = False
    """The worker must store it by itself."""


class LocalOrchestrator(Protocol):
    async def take_reply(self, reply: Reply, pending: PendingOutcome | None = None) -> None:
        """Return once the run has it, or is sure to ask for it again."""
