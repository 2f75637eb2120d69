"""Publishing envelopes. Those that are ready together for one route travel in packs, and no route waits for another."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import report_outage, retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import Command, Envelope, Pace, Reply
from sagaflow.core.protocol.status import Direction
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Transport
from sagaflow.transport.topology import Route, Topology

CONFIRM_PATIENCE = 2.0
"""How long `try_send` waits for a confirm."""
PAUSE_AFTER_REFUSAL = 0.2
"""For this long after the broker has refused a route's message, `try_send` does not try that route."""


class Publication(NamedTuple):
    """The envelopes of one call that take the same route."""

    confirmed: asyncio.Future[bool]
    positions: list[int]
    """Where they were among the envelopes that were given."""
    size: int
    """In bytes."""

    late: asyncio.Future[bool] | None = None
    """From `try_send`: how the attempt really ends, which may be after `confirmed` has given up on it."""

    def when_over(self, callback: Callable[[], object]) -> None:
        self.confirmed.add_done_callback(lambda _: callback())

    def when_confirmed(self, callback: Callable[[], object]) -> None:
        """Call it if and when the broker confirms, however late."""
        (self.late or self.confirmed).add_done_callback(lambda future: _is_true(future) and callback())


def _is_true(future: asyncio.Future[bool]) -> bool:
    return not future.cancelled() and future.exception() is None and future.result()


@dataclass(slots=True)
class _Group:
    """One publication, as it waits in its route's batcher."""

    bodies: list[bytes]
    """Those that the broker has not confirmed."""
    late: asyncio.Future[bool] | None


class Publisher(Protocol):
    """Each method starts its work at once, whether or not the result is awaited."""

    def learn_pace(self, message: Reply | Pace) -> None: ...

    def send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        """Keep trying until the broker confirms. The caller must bound how much it has waiting."""

    def try_send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        """Try once, and give up within seconds. This is for messages that a timer can publish again."""

    def dead_letter(
        self, envelope: Envelope | wire.Unreadable, reason: str, route: Route | None = None
    ) -> Awaitable[None]:
        """Keep the envelope in dead letters. An event needs the route that it came by, which names the subscriber."""


async def all_confirmed(publications: Iterable[Publication]) -> bool:
    return all([await publication.confirmed for publication in publications])


async def all_confirmed_however_late(publications: Iterable[Publication]) -> bool:
    return all([await (publication.late or publication.confirmed) for publication in publications])


async def publish_unstored(
    publisher: Publisher, messages: Iterable[Envelope], dead_letters: Iterable[tuple[Envelope, str]]
) -> None:
    """Return once all are confirmed. This is for what no timer would repeat, so its delivery must wait for it."""
    kept = [publisher.dead_letter(envelope, reason) for envelope, reason in dead_letters]
    await all_confirmed(publisher.send(messages))
    await asyncio.gather(*kept)


class BrokerPublisher:
    def __init__(
        self,
        transport: Transport,
        topology: Topology,
        tasks: Tasks,
        on_dead_letter: Callable[[str], None] = lambda queue: None,
    ) -> None:
        self._transport = transport
        self._topology = topology
        self._tasks = tasks
        self._on_dead_letter = on_dead_letter
        self._batchers: WeakValueDictionary[tuple[Route, bool, bool], Batcher[_Group, bool]]
        self._batchers = WeakValueDictionary()
        self._quick: dict[tuple[str, Direction], bool] = {}
        self._failing_until: dict[Route, float] = {}

    def learn_pace(self, message: Reply | Pace) -> None:
        """Commands are packed only while their participant says that they are quick, so that slow work spreads out."""
        self._quick[message.contract, message.direction] = message.quick

    def send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        return self._submit(envelopes, keep_trying=True)

    def try_send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        return self._submit(envelopes, keep_trying=False)

    def dead_letter(
        self, envelope: Envelope | wire.Unreadable, reason: str, route: Route | None = None
    ) -> asyncio.Future[None]:
        if isinstance(envelope, wire.Unreadable):
            return self._tasks.spawn(self._dead_letter(envelope.body, route or self._topology.dead, reason))
        return self._tasks.spawn(
            self._dead_letter(wire.encode(envelope), route or self._topology.route(envelope), reason)
        )

    async def _dead_letter(self, body: bytes, route: Route, reason: str) -> None:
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

    def _submit(self, envelopes: Iterable[Envelope], *, keep_trying: bool) -> list[Publication]:
        groups: dict[tuple[Route, bool], dict[int, bytes]] = defaultdict(dict)
        for position, envelope in enumerate(envelopes):
            packed = not isinstance(envelope, Command) or self._quick.get((envelope.contract, envelope.direction))
            groups[self._topology.route(envelope), bool(packed)][position] = wire.encode(envelope)
        publications = []
        for (route, packed), group in groups.items():
            if (batcher := self._batchers.get((route, packed, keep_trying))) is None:
                flush = partial(self._publish if keep_trying else self._try_publish, route, packed)
                batcher = self._batchers[route, packed, keep_trying] = Batcher(self._tasks, flush, limit=1024)
            bodies = list(group.values())
            late = None if keep_trying else asyncio.get_running_loop().create_future()
            confirmed = batcher.submit(_Group(bodies, late), len(bodies))
            publications.append(Publication(confirmed, list(group), sum(map(len, bodies)), late))
        return publications

    async def _publish(self, route: Route, packed: bool, groups: Sequence[_Group]) -> list[bool]:
        """The confirmed bodies are removed from the groups, so that a retry after an error sends only the rest."""
        bodies = [body for group in groups for body in group.bodies]
        messages = list(wire.split_into_packs(bodies)) if packed else [[body] for body in bodies]
        confirmed: list[bytes] = []

        async def publish(message: list[bytes]) -> None:
            await self._transport.publish(route, wire.join(message))
            confirmed.extend(message)

        try:
            # The first goes alone, to find out whether the route takes messages. But an event that one subscriber's
            # queue refuses still reaches the others, so a refusal is no reason to keep the rest back.
            if messages and (len(messages) == 1 or not _is_for_subscribers(route)):
                await publish(messages.pop(0))
            for error in await asyncio.gather(*map(publish, messages), return_exceptions=True) if messages else ():
                if error:
                    raise error
        except Unavailable:
            sent = set(confirmed)
            for group in groups:
                group.bodies = [body for body in group.bodies if body not in sent]
            raise
        return [True] * len(groups)

    async def _try_publish(self, route: Route, packed: bool, groups: Sequence[_Group]) -> list[bool]:
        if time.monotonic() < self._failing_until.get(route, 0):
            return _set_late_results(groups, [False] * len(groups))
        attempt = self._tasks.spawn(self._attempt(route, packed, groups))
        await asyncio.wait([attempt], timeout=CONFIRM_PATIENCE)
        if attempt.done():
            return attempt.result()
        # The attempt goes on by itself. Until it ends, nothing more piles up behind it.
        self._failing_until[route] = float("inf")
        return [False] * len(groups)

    async def _attempt(self, route: Route, packed: bool, groups: Sequence[_Group]) -> list[bool]:
        results, pause = [False] * len(groups), False
        try:
            results = await self._publish(route, packed, groups)
        except Unavailable as error:
            report_outage(error)
            results, pause = [not group.bodies for group in groups], not _is_for_subscribers(route)
        finally:
            _set_late_results(groups, results)
            self._failing_until.pop(route, None)
        if pause:
            self._failing_until[route] = time.monotonic() + PAUSE_AFTER_REFUSAL
        return results


def _is_for_subscribers(route: Route) -> bool:
    return not route.queue


def _set_late_results(groups: Sequence[_Group], results: list[bool]) -> list[bool]:
    for group, result in zip(groups, results, strict=True):
        if group.late and not group.late.done():
            group.late.set_result(result)
    return results
