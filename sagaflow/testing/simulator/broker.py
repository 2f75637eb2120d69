"""The simulated broker. One list stands for all of its queues, and the caller chooses what to deliver from it."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from sagaflow.core.definition.app import App
from sagaflow.core.definition.triggers import command_for
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Answer, ChildCommand, Command, Envelope, Event, Start
from sagaflow.process.triggers import trigger
from sagaflow.testing.simulator.history import History
from sagaflow.testing.simulator.link import Link
from sagaflow.testing.simulator.roster import Roster


@dataclass(eq=False)
class Delivery:
    envelope: Envelope
    """An event is queued once for each subscriber, as the command that the subscriber's worker makes of it."""
    redelivered: bool = False
    woken: bool = False
    """It is a parked command that a worker has read from the inbox. The broker has no copy of it to deliver again."""

    @property
    def is_for_worker(self) -> bool:
        envelope = self.envelope
        return isinstance(envelope, Command) or (isinstance(envelope, Start) and envelope.choreographed)


def commands_for(app: App, event: Event) -> list[Command]:
    """What the event becomes in each of the queues that are bound to its name."""
    bound = [
        owner for owner in app.participants.values() for one in owner.subscriptions.values() if one.event == event.name
    ]
    return [command_for(owner, event) for owner in bound]


class Broker:
    def __init__(
        self, app: App, history: History, log: FilteringBoundLogger, on_answer: Callable[[Answer], None]
    ) -> None:
        self.ready: deque[Delivery] = deque()
        self.dead_letters: list[tuple[Envelope, str]] = []
        self.roster = Roster(app.sagas)
        self.client = Link(self)
        """The link through which clients and people publish."""
        self._unacked: dict[object, list[Delivery]] = defaultdict(list)
        self._history = history
        self._log = log
        self._on_answer = on_answer
        self._app = app
        self._sagas = list(app.newest_sagas())

    def accept(self, sent: Envelope) -> None:
        """Route a message. It goes through the wire format, so the receiver shares no object with the sender."""
        (envelope,) = wire.decode(wire.encode(sent))
        if isinstance(envelope, wire.Unreadable):
            self.dead_letters.append((sent, envelope.reason))
            return
        self._history.published(envelope)
        if isinstance(envelope, ChildCommand) or (isinstance(envelope, Start) and not envelope.told):
            self.roster.add(envelope)
        if isinstance(envelope, Answer):
            self._on_answer(envelope)
        elif isinstance(envelope, Event):
            self._fan_out(envelope)
        elif isinstance(envelope, Command) and (envelope.settle or envelope.hold):
            self.ready.appendleft(Delivery(envelope))  # These have their own queue, so they overtake a backlog.
        else:
            self.ready.append(Delivery(envelope))

    def _fan_out(self, event: Event) -> None:
        self.ready.extend(map(Delivery, commands_for(self._app, event)))
        for saga in self._sagas:
            if event.name in saga.triggers:
                trigger(saga, [event], self.client, self._log)

    def hand_over(self, delivery: Delivery, consumer: object) -> None:
        """Keep a delivery, which the caller has taken out of `ready`, until the consumer acks it."""
        if not delivery.woken:
            self._unacked[consumer].append(delivery)

    def ack(self, delivery: Delivery, consumer: object) -> None:
        """An ack has no effect if the channel that brought the delivery has closed since."""
        if delivery in self._unacked[consumer]:
            self._unacked[consumer].remove(delivery)

    def close_channel(self, consumer: object) -> list[Delivery]:
        """Put everything that the consumer has not acked back at the front, and return those new deliveries."""
        again = [Delivery(one.envelope, redelivered=True) for one in self._unacked.pop(consumer, ())]
        self.ready.extendleft(reversed(again))
        return again
