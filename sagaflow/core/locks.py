"""A run's side of locks. The store keeps a line for each key, and says when a run is at the front of all of its own.

A run joins the lines of all its exclusive locks at one moment, and when it has those, the lines of all its
`limit` slots at one moment. So lines agree on who came first, nobody who has a slot waits for an exclusive lock,
and there is no deadlock. It also means that runs queued behind a stopped run take up no slots.
"""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sagaflow.core.errors import InvalidInput
from sagaflow.core.limits import MAX_LOCKS, Line
from sagaflow.core.saga import Saga
from sagaflow.core.state import Lock, Status
from sagaflow.core.turn import Turn

_KEYS = TypeAdapter(list[Line])


def take(turn: Turn, saga: Saga[Any]) -> bool:
    """Whether the run has all its locks. If not, it is now pending."""
    head = turn.head
    if head.wanted is None:
        head.wanted = _wanted(turn, saga)
    held = head.locks or ()
    for exclusive in (True, False):
        wanted = [lock for lock in head.wanted if (lock.limit is None) == exclusive]
        if wanted and not any((lock.limit is None) == exclusive for lock in held):
            # No two turns have one revision, and within a turn the stops tell one request from the next.
            epoch = head.queued = 2 * (turn.run.revision + head.stops) + exclusive
            head.status, head.locks = Status.PENDING, (*held, *(replace(lock, epoch=epoch) for lock in wanted))
            timeouts = [lock.timeout for lock in wanted if lock.timeout and not head.stops]
            head.lock_until = turn.now + min(timeouts) if timeouts else None
            turn.note("queued", text=f"for {names(wanted)}")
            return False
    return True


def on_grant(turn: Turn, epoch: int) -> bool:
    """Whether this is the grant that the run is waiting for."""
    head = turn.head
    if head.queued != epoch:
        return False
    turn.note("locked", text=names([lock for lock in head.locks or () if lock.epoch == epoch]))
    head.queued = head.lock_until = None
    turn.resume()
    return True


def names(locks: list[Lock]) -> str:
    return ", ".join(f'"{lock.key}"' for lock in locks[:5]) + (" and more" if len(locks) > 5 else "")


def _wanted(turn: Turn, saga: Saga[Any]) -> tuple[Lock, ...]:
    found: dict[tuple[str, bool], Lock] = {}
    for rule in saga.locks:
        given = rule.keys(turn.data().input)
        try:
            keys = _KEYS.validate_python([given] if isinstance(given, str) else () if given is None else given)
        except ValidationError:
            raise InvalidInput(
                f"{given!r:.200} cannot name a lock. Give text of 1 to 200 characters, a list of such, or None."
            ) from None
        found |= {(key, rule.limit is None): Lock(key, rule.limit, rule.timeout) for key in keys}
    if len(found) > MAX_LOCKS:
        raise InvalidInput(f"The run asks for {len(found):,} locks and the limit is {MAX_LOCKS}. Use coarser keys.")
    return tuple(found.values())
