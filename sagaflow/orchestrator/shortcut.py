"""The orchestrator's end of the shortcut: the inbox records that are committed with one batch of changes."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from sagaflow.core.engine.rules import RunInput, TransitionResult
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.messages import Command, Envelope
from sagaflow.process.shortcut import LocalWorker, PendingOutcome, Reservation
from sagaflow.store.inbox import Write

T = TypeVar("T")


class JointCommit:
    """If any of its writes loses, none is stored. The batch then goes on as if there were no shortcut for records."""

    def __init__(
        self,
        worker: LocalWorker,
        inputs: Mapping[str, list[RunInput]],
        outcomes: Mapping[str, list[PendingOutcome]],
        in_doubt: list[Reservation],
    ) -> None:
        """`inputs` and `outcomes` are by run id, and each outcome's reply is among the inputs.

        `in_doubt` gathers, over all tries of the batch, the reservations of a commit whose answer was lost.
        """
        self._in_doubt = in_doubt
        self._worker = worker
        self._inputs = inputs
        self._outcomes = outcomes
        self._is_withdrawn = False
        self._included: list[PendingOutcome] = []
        self._reserved: dict[int, Reservation] = {}
        """By the `id` of the command."""

    def records_for(self, results: Mapping[str, TransitionResult]) -> list[Write] | None:
        """Reserve slots for the new commands. None if an outcome changes nothing, and so has no commit to join."""
        self._included, self._reserved = [], {}
        for run_id, result in () if self._is_withdrawn else results.items():
            if outcomes := self._outcomes.get(run_id):
                if not result.changed:
                    return None
                self._included += outcomes
            for command in _new_commands(result) if result.changed and not self._in_doubt else ():
                if reservation := self._worker.reserve(command):
                    self._reserved[id(command)] = reservation
        return [*(one.record for one in self._included), *(one.claim for one in self._reserved.values())]

    async def commit(self, save: Callable[[list[Write]], Awaitable[T]], records: list[Write] | None) -> T | None:
        """Return None if nothing was stored. The replies of the pending outcomes have then left the inputs."""
        try:
            saved = None if records is None else await save(records)
        except Unavailable:
            # The outcomes can simply be tried again, since their writes lose if they were committed.
            self._in_doubt += self._reserved.values()
            raise
        except Exception:  # If it is not a lost write but bad data, the next try shows whose.
            saved = None
        if saved is None:
            self._withdraw()
            return None
        for outcome in self._included:
            outcome.is_committed = True
        for reservation in self._reserved.values():
            reservation.start()
        return saved

    def _withdraw(self) -> None:
        for reservation in self._reserved.values():
            reservation.cancel()
        self._is_withdrawn, self._reserved = True, {}
        for run_id, outcomes in self._outcomes.items():
            for outcome in outcomes:
                outcome.is_withdrawn = not outcome.is_committed
            inputs = self._inputs[run_id]
            inputs[:] = [one for one in inputs if all(one is not outcome.reply for outcome in outcomes)]

    def is_pending(self, run_id: str, input: RunInput) -> bool:
        return any(input is outcome.reply for outcome in self._outcomes.get(run_id, ()))

    def hand_over(self, result: TransitionResult, size: int) -> Sequence[Envelope]:
        """Give the worker the other new commands of a committed change. Return the messages that need the broker."""
        taken = {
            id(one) for one in _new_commands(result) if id(one) in self._reserved or self._worker.accept(one, size)
        }
        return [message for message in result.messages if id(message) not in taken] if taken else result.messages


def _new_commands(result: TransitionResult) -> Iterable[Command]:
    """Those whose calls this change has made, and which therefore have no inbox record.

    A copy always goes through the broker, whose redeliveries show up a command that kills its process.
    """
    now = result.run.head.updated_at if result.run else None
    return [m for m in result.messages if type(m) is Command and m.sent_at == now and m.round == 1 and not m.settle]
