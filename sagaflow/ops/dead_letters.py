"""Reads, replays and discards dead letters, which are messages that could not be processed.

Reading a dead letter does not remove it. It returns to its queue unless it is replayed or discarded.
"""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic_core import from_json

from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import Refused
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.secrets import mask
from sagaflow.ops.audit import audited
from sagaflow.ops.console import Console
from sagaflow.transport.contract import Delivery
from sagaflow.transport.topology import Route

DEFAULT_READ_LIMIT = 1000
_PAYLOADS = ("input", "result", "data", "output", "hop", "run", "input_meta", "result_meta", "data_meta", "output_meta")


@dataclass(kw_only=True)
class DeadLetter:
    id: str
    """A hash of the message, so identical copies have the same id."""
    reason: str
    queue: str
    exchange: str
    key: str
    size: int
    about: str | None
    """A summary of the first envelope's type, run and step, or None if no envelope can be decoded."""
    envelopes: list[Any] | None
    """The decoded envelopes. All payloads are masked, because a message does not say which fields are secret."""
    body: bytes | None = None


async def count(console: Console) -> int | None:
    """None if this broker user may not look."""
    depth = await console.transport.depth(console.topology.dead.queue)
    return depth.ready if depth else 0


async def read(console: Console, limit: int | None = DEFAULT_READ_LIMIT) -> list[DeadLetter]:
    """Return up to `limit` dead letters, oldest first, without removing them."""
    async with aclosing(console.transport.browse(console.topology.dead.queue, limit)) as deliveries:
        return [_letter(delivery) async for delivery in deliveries]


async def find(console: Console, id: str, *, reveal: bool = False) -> DeadLetter | None:
    async with aclosing(console.transport.browse(console.topology.dead.queue, None)) as deliveries:
        async for delivery in deliveries:
            if (letter := _letter(delivery)).id == id:
                letter.body = delivery.body if reveal else None
                return letter
    return None


async def clear(
    console: Console, wanted: Callable[[DeadLetter], bool], *, replay: bool, what: str, by: str, why: str | None
) -> list[DeadLetter]:
    """Remove the dead letters that `wanted` selects, and return them.

    With `replay`, each is first published to its original exchange, and is removed only after the broker confirms.
    """
    done: list[DeadLetter] = []
    async with (
        audited(
            console, f"{'replay' if replay else 'discard'} dead letters: {what}", by, why, lambda: f"{len(done)} done"
        ),
        aclosing(console.transport.browse(console.topology.dead.queue, None)) as deliveries,
    ):
        async for delivery in deliveries:
            if not wanted(letter := _letter(delivery)):
                continue
            if replay:
                await _replay(console, letter, delivery.body)
            await delivery.ack()
            done.append(letter)
    return done


async def _replay(console: Console, letter: DeadLetter, body: bytes) -> None:
    # The destination comes from headers that any publisher to the dead-letter queue can forge, and a replay uses
    # the operator's permissions. So allow only this namespace's exchanges.
    if not letter.exchange.startswith(f"{console.settings.namespace}."):
        raise Refused(f"Dead letter {letter.id} did not come by an exchange of this namespace. Discard it.")
    await console.transport.publish(Route(letter.exchange, letter.key, letter.queue), body, declare=False)


def _letter(delivery: Delivery) -> DeadLetter:
    reason, queue, exchange, key = (clip(str(value)) for value in _origin(delivery.headers))
    digest = sha256(f"{exchange}\n{key}\n{reason}\n".encode() + delivery.body).hexdigest()[:12]
    items = wire.decode(delivery.body)
    readable = [item for item in items if not isinstance(item, wire.Unreadable)]
    about = None
    if readable:
        first = readable[0]
        names = [first.type, *(getattr(first, field, None) for field in ("name", "id", "step"))]
        about = " ".join(filter(None, names)) + (f" and {len(items) - 1} more" if len(items) > 1 else "")
    return DeadLetter(
        id=digest,
        reason=delivery.problem or reason,
        queue=queue,
        exchange=exchange,
        key=key,
        size=len(delivery.body),
        about=about,
        envelopes=[mask(from_json(wire.encode(item)), _PAYLOADS) for item in readable] or None,
    )


def _origin(headers: Mapping[str, Any]) -> tuple[object, ...]:
    match headers:
        case {"sagaflow-reason": reason}:
            return reason, *(headers.get(f"sagaflow-{name}", "") for name in ("queue", "exchange", "routing-key"))
        case {"x-death": [{"reason": reason, "queue": queue, "exchange": exchange, "routing-keys": [key, *_]}, *_]}:
            often = "it was delivered too often, each time to a consumer that was then lost"
            return often if reason == "delivery_limit" else f"the broker set it aside: {reason}", queue, exchange, key
    return "it was put there with no reason", "", "", ""
