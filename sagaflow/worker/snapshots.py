"""What stands in for the lease of a handler whose transaction is at repeatable read or serializable.

Such a transaction cannot write its inbox record if the record has changed since it began. So its lease is not renewed,
and it holds an advisory lock instead. Copies of its command wait unacked, where they would otherwise park themselves in
the record or take it over. All this only saves work: the write of the record still decides who commits.
"""

from functools import partial
from hashlib import blake2b

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.protocol.messages import Command, key_of
from sagaflow.worker.participant import RunningParticipant

LOOK_EVERY = 0.5


class Busy(Exception):
    """The command is a copy of one that is running with a snapshot. It must leave the record alone and come back."""


def busy_number(participant: RunningParticipant, command: Command) -> int:
    """The number of the lock. Each round has its own, so that a retry does not wait for a handler that hangs."""
    name = f"{participant.resources.namespace}/{key_of(command)}/{command.round}"
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)


def waits_for_original(participant: RunningParticipant, command: Command) -> bool:
    return not (command.settle or command.hold) and participant.takes_snapshot(participant.handler(command))


async def check_not_busy(participant: RunningParticipant, command: Command) -> None:
    if waits_for_original(participant, command):
        inbox = participant.resources.database.inbox(participant.resources.namespace)
        if await retry_while_unavailable(partial(inbox.is_busy, busy_number(participant, command))):
            raise Busy
