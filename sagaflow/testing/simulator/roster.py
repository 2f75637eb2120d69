"""The runs that a test has led to, and the signals that are queued for them."""

from dataclasses import dataclass, field

from sagaflow.core.definition.app import Definitions
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.messages import Action, ChildCommand, Start, Verb
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Kind


@dataclass
class Member:
    id: str
    saga: str
    name: str
    """The run's id. A test cannot foresee a child's id, so a child is named "<its parent's name>/<step>"."""
    parent: "Member | None" = None
    signalled: set[int] = field(default_factory=set)
    has_begun: bool = False

    @property
    def root(self) -> "Member":
        return self.parent.root if self.parent else self


class Roster:
    def __init__(self, sagas: Definitions) -> None:
        self.members: dict[str, Member] = {}
        """By id, in the order that their starts were sent."""
        self._sagas = sagas
        self._signals: list[tuple[str, str, Encoded]] = []

    def add(self, start: Start | ChildCommand) -> None:
        member = Member(start.id, start.saga, start.id)
        if isinstance(start, ChildCommand):
            member.parent = self.members[start.parent.id]
            member.name = f"{member.parent.name}/{start.parent.step}"
        self.members.setdefault(start.id, member)

    def name(self, id: str) -> str:
        return self.members[id].name if id in self.members else id

    def queue_signal(self, run: str, signal: str, value: Encoded) -> None:
        self._signals.append((run, signal, value))

    def take_signals(self) -> list[Action]:
        """Return the unsent signals whose runs have begun. A child that replaces a failed one gets them again."""
        return [
            self._signal(member, number, signal, value)
            for number, (run, signal, value) in enumerate(self._signals, 1)
            for member in self.members.values()
            if member.has_begun and run in (member.id, member.name) and number not in member.signalled
        ]

    def _signal(self, member: Member, number: int, signal: str, value: Encoded) -> Action:
        steps = [step for saga in self._sagas[member.saga].values() for step in saga.plan.steps]
        if not any(step.kind is Kind.WAIT and step.name == signal for step in steps):
            raise InvalidInput(f'Saga "{member.saga}" has no signal "{signal}". Send it to a run that waits for it.')
        member.signalled.add(number)
        return Action(
            saga=member.saga,
            id=member.id,
            request=f"signal-{number}",
            verb=Verb.SIGNAL,
            by="the test",
            step=signal,
            result=value.data,
            result_meta=value.meta,
        )

    def check_signals(self) -> None:
        """Refuse a signal for a run that does not exist. Otherwise the real run would just wait, and pass."""
        for run, signal, _ in self._signals:
            if not any(f"{run}/".startswith(f"{id}/") for id in self.members):
                raise InvalidInput(f'Signal "{signal}" is for "{run}", but the runs are: {", ".join(self.members)}.')
