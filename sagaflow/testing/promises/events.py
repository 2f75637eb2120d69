"""The promises about events, and about what the client of a choreographed run is told. They hold at rest."""

from collections.abc import Iterator, Sequence

from sagaflow.core.definition.app import App
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, FINAL, Direction, Outcome, Status
from sagaflow.testing.simulator.broker import commands_for
from sagaflow.testing.simulator.history import History

_ENDINGS = {f"Run{status.title()}": status for status in AT_REST}


def are_published(history: History) -> Iterator[str]:
    """An event is published if and only if the outcome of the call that emitted it is committed."""
    done = [call for call in history.ledger.calls if call.outcome == "done"]
    reconciled = {call.key for call in done if call.role == "reconcile"}
    committed = [call for call in done if call.transactional or Outcome.DONE in history.outcomes[call.key]]
    published = {id for id, _ in history.events}
    for call in committed:
        # The outcome that `reconcile` finds has only the events that `reconcile` itself emits.
        if call.key not in reconciled and not published >= set(call.emitted):
            yield f"{call.label} took effect, but an event that it emitted was never published"
    emitted = {id for call in committed for id in call.emitted}
    for event in history.events.values():
        if event.name not in _ENDINGS and event.id not in emitted:
            yield f"event {event.name} was published, though the handler that emitted it did not commit"


def are_handled(app: App, history: History) -> Iterator[str]:
    """Each subscriber handles each event once."""
    for event in history.events.values():
        for contract in (command.contract for command in commands_for(app, event)):
            effects = history.ledger.effects_for[event.id, contract, Direction.DO]
            if not effects:
                yield f"event {event.name} was never handled by {contract}"
            elif len(effects) > 1:
                yield f"{contract} took effect {len(effects)} times for one event"


def rests_are_announced(run: RunState, history: History, told: Sequence[Status] | None) -> Iterator[str]:
    """`told` is what the run's starter has heard, or None if no starter listens."""
    id, status = run.origin.id, run.head.status
    announced = {_ENDINGS[e.name] for e in history.events.values() if e.name in _ENDINGS and e.causation_id == id}
    for missed in sorted((history.rests[id] | AT_REST & {status}) - announced):
        yield f"it {'is' if missed is status else 'was'} {missed}, and subscribers never heard so"
    if status in AT_REST and told is not None and not told:  # A client hears only of the first rest.
        yield f"it is {status}, and its client never heard so"
    # A completed child may yet be rolled back, and participants may finish a choreography that a person has abandoned.
    if run.origin.parent or (status is Status.ABANDONED and run.origin.plan.choreographed):
        return
    for listener, heard in (("subscribers", announced), ("its client", told or ())):
        if others := FINAL.intersection(heard) - {status}:
            yield f"it is {status}, but {listener} heard that it was {min(others)}"
