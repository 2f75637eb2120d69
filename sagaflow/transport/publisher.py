"""Publishing envelopes, in packs where they are ready together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from weakref import WeakValueDictionary

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import Command, Envelope, Pace, Reply
from sagaflow.core.protocol.status import Direction
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Transport
from sagaflow.transport.topology import Route, Topology


class BrokerPublisher:
    """Its futures finish when the broker has confirmed. While the broker is down, they wait."""

    def __init__(
        self,
        transport: Transport,
        topology: Topology,
        tasks: Tasks,
        on_dead_letter: Callable[[str], None] = lambda queue: None,
    ) -> None:
        self._on_dead_letter = on_dead_letter
        self._transport = transport
        self._topology = topology
        self._tasks = tasks
        self._batchers: WeakValueDictionary[tuple[Route, bool], Batcher[list[bytes], None]] = WeakValueDictionary()
        self._quick: dict[tuple[str, Direction], bool] = {}

    def learn(self, reply: Reply | Pace) -> None:
        """Commands are packed only while their participant says that they are quick, so slow work spreads out."""
        self._quick[reply.contract, reply.direction] = reply.quick

    def send(self, envelopes: Iterable[Envelope]) -> list[asyncio.Future[None]]:
        groups: dict[tuple[Route, bool], list[bytes]] = defaultdict(list)
        for envelope in envelopes:
            groups[self._destination(envelope)].append(wire.encode(envelope))
        return [self._submit(destination, bodies) for destination, bodies in groups.items()]

    def dead_letter(self, envelope: Envelope, reason: str, route: Route | None = None) -> asyncio.Future[None]:
        return self._tasks.spawn(
            self.dead_letter_body(wire.encode(envelope), route or self._topology.route(envelope), reason)
        )

    async def dead_letter_body(self, body: bytes, route: Route, reason: str) -> None:
        """Keep a message in dead letters, with where it was going and why it could not be used."""
        get_logger().error("message moved to dead letters", queue=route.queue, reason=reason)
        self._on_dead_letter(route.queue)
        headers = {
            "sagaflow-reason": clip(reason),
            "sagaflow-queue": route.queue,
            "sagaflow-exchange": route.exchange,
            "sagaflow-routing-key": route.key,
        }
        await retry_while_unavailable(partial(self._transport.publish, self._topology.dead, body, headers))

    def _destination(self, envelope: Envelope) -> tuple[Route, bool]:
        packed = not isinstance(envelope, Command) or self._quick.get((envelope.contract, envelope.direction), False)
        return self._topology.route(envelope), packed

    def _submit(self, destination: tuple[Route, bool], bodies: list[bytes]) -> asyncio.Future[None]:
        if (batcher := self._batchers.get(destination)) is None:
            flush = partial(self._publish, *destination)
            batcher = self._batchers[destination] = Batcher(self._tasks, flush, limit=1024)
        return batcher.submit(bodies, len(bodies))

    async def _publish(self, route: Route, packed: bool, groups: Sequence[list[bytes]]) -> list[None]:
        bodies = [body for group in groups for body in group]
        if packed:
            bodies = list(wire.pack(bodies))
        # The first goes alone. It finds out whether the broker is there, and makes the route if need be.
        await self._transport.publish(route, bodies[0])
        if len(bodies) > 1:
            await asyncio.gather(*(self._transport.publish(route, body) for body in bodies[1:]))
        return [None] * len(groups)
