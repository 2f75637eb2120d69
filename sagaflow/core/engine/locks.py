"""A run's side of locks. The store keeps a line for each key, and says when a run is at the front of all of its own.

A run joins the lines of all its exclusive locks at one moment, and when it has those, the lines of all its
`limit` slots at one moment. So all lines agree on who came first, and no run that has a slot waits for an
exclusive lock. That rules out deadlock. It also means that runs queued behind a stopped run take up no slots.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.head import Lock
from sagaflow.core.protocol.limits import MAX_LOCKS, as_line, describe
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.status import Status

Number = TypeVar("Number", int, float)


def take(transition: Transition) -> bool:
    """Return True if the run has all its locks. Otherwise put it in line for them, as pending."""
    head = transition.head
    held = head.locks or ()
    for exclusive in (True, False):
        needed = [lock for lock in head.wanted or () if (lock.limit is None) == exclusive]
        if needed and not any((lock.limit is None) == exclusive for lock in held):
            # Each transition has its own revision, and within one a run queues again only after a stop.
            epoch = head.queued = 2 * (transition.run.revision + head.stops) + exclusive
            head.locks = (*held, *(replace(lock, epoch=epoch) for lock in needed))
            transition.set_status(Status.PENDING)
            timeout = None if _has_begun(transition) else _least(*(lock.timeout for lock in needed))
            head.lock_until = timeout and transition.now + timeout
            transition.note("queued", text=f"for {names(needed)}")
            return False
    return True


def _has_begun(transition: Transition) -> bool:
    """Whether the run has done any work. If it has, a long wait for its locks must not roll it back."""
    return any(transition.planned(name).kind is not Kind.ROLLBACK for name, _ in transition.run.calls)


def _least(*numbers: Number | None) -> Number | None:
    return min(filter(None, numbers), default=None)


def on_grant(transition: Transition, epoch: int) -> bool:
    """Resume the run and return True, if this is the grant that it is waiting for."""
    head = transition.head
    if head.queued != epoch:
        return False
    transition.note("locked", text=names([lock for lock in head.locks or () if lock.epoch == epoch]))
    head.queued = head.lock_until = None
    head.resuming = head.resuming or "onward"  # This restarts the timers of any calls in flight.
    transition.resume()
    return True


def names(locks: list[Lock]) -> str:
    return ", ".join(f'"{lock.key}"' for lock in locks[:5]) + (" and more" if len(locks) > 5 else "")


def wanted(transition: Transition, saga: Saga[Any]) -> tuple[Lock, ...]:
    """Where two rules give one key, the stricter limit and time-out hold."""
    found: dict[tuple[str, bool], Lock] = {}
    input = transition.data().input
    for rule in saga.locks:
        try:
            given = rule.keys(input)
        except Exception as error:
            raise InvalidInput(
                f"A lock's key function, which takes the saga's input, raised {describe(error)}"
            ) from error
        is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        keys: list[Any] = list(given or ()) if is_several or given is None else [given]
        for key in map(as_line, keys):
            if key is None:
                raise InvalidInput(
                    f"{given!r:.200} cannot name a lock. Give text of 1 to 200 characters, a list of such, or None."
                )
            other = found.get((key, rule.limit is None), Lock(key))
            found[key, rule.limit is None] = Lock(
                key, _least(rule.limit, other.limit), _least(rule.timeout, other.timeout)
            )
    if len(found) > MAX_LOCKS:
        raise InvalidInput(f"The run asks for {len(found):,} locks and the limit is {MAX_LOCKS}. Use coarser keys.")
    return tuple(found.values())
