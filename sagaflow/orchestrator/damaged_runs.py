"""What inputs do to a run whose record is damaged. Only `abandon` changes it."""

from collections.abc import Sequence

from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import RunInput, TransitionResult
from sagaflow.core.protocol import damage
from sagaflow.core.protocol.errors import Refused
from sagaflow.core.protocol.messages import Action, ChildCommand, ChildReport, Query, Verb
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL
from sagaflow.orchestrator.choreography import MODE


def apply(run: RunState, inputs: Sequence[RunInput], now: float) -> TransitionResult:
    """Requests are refused with the reason, and other messages become dead letters."""
    result, why = TransitionResult(run), damage.explain(run)
    for input in inputs:
        is_abandon = isinstance(input, Action) and input.verb is Verb.ABANDON and not result.changed
        if is_abandon or (isinstance(input, Query) and run.head.status in FINAL):
            applied = rules.apply({}, run, [input], now, "", MODE)
            result.messages += applied.messages
            if is_abandon and applied.entry:
                result.run, result.changed, result.entry = applied.run, True, applied.entry
        elif isinstance(input, ChildCommand | ChildReport):
            result.rejected.append((input, why))
        else:
            rules.refuse(result, input, Refused(why), MODE)
    return result
