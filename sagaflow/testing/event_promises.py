"""The framework's promises about events, and about what it tells the client of a choreographed run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sagaflow.core.definition.app import App
from sagaflow.core.protocol.messages import Event
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, FINAL, Status
from sagaflow.testing.calls import Ledger

_ENDINGS = {f"Run{status.title()}": status for status in AT_REST}


def about_events(app: App, events: Mapping[str, Event], ledger: Ledger) -> Iterator[str]:
    done = [call for call in ledger.calls if call.outcome == "done"]
    reconciled = {call.key for call in done if call.role == "reconcile"}
    for call in done:
        # The outcome that `reconcile` finds has only the events that it emits itself.
        if call.key not in reconciled and not events.keys() >= set(call.emitted):
            yield f"{call.label} took effect, but an event that it emitted was never published"
    emitted = {id for call in done for id in call.emitted}
    handled = Counter((call.event_id, call.step) for call in ledger.effects)
    subscriptions = [s for participant in app.participants.values() for s in participant.subscriptions.values()]
    for event in events.values():
        if event.name not in _ENDINGS and event.id not in emitted:
            yield f"event {event.name} was published, though the handler that emitted it did not commit"
        for subscription in subscriptions:
            if subscription.event == event.name and (times := handled[event.id, subscription.contract]) != 1:
                yield f"{subscription.contract} took effect {times} times for one event"


def about_ending(run: RunState, events: Mapping[str, Event], told: Sequence[Status] | None) -> Iterator[str]:
    """`told`: what its starter has heard, if it has one that listens."""
    status = run.head.status
    announced = [_ENDINGS[e.name] for e in events.values() if e.name in _ENDINGS and e.causation_id == run.origin.id]
    for listener, heard in (("subscribers", announced), ("its client", told)):
        if heard is None or status not in AT_REST:
            continue
        # A client hears only of the first rest, and a child that has completed may yet be rolled back.
        if not heard or (heard is announced and status not in heard):
            yield f"it is {status}, and {listener} never heard so"
        if run.origin.parent is None and (others := FINAL.intersection(heard) - {status}):
            yield f"it is {status}, but {listener} heard that it was {min(others)}"
