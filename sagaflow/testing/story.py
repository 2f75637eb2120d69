"""What happened in one schedule, in words."""

from collections.abc import Iterator

from sagaflow.core.limits import describe
from sagaflow.core.messages import Command, Reply, Start
from sagaflow.core.state import Direction
from sagaflow.testing.calls import Call

_FAULTS = {
    "fail": "{} fails",
    "repeat": "{} is sent twice",
    "lose": "{} is lost",
    "delay": "{} is delayed",
    "die-before-effect": "the worker dies just before it calls {}",
    "die-after-effect": "the worker dies after {}, before it commits the outcome",
    "die-after-commit": "the worker dies after it commits {}, before it replies",
    "time-out": "{} has its effect, and then raises TimeoutError",
    "freeze": "the worker freezes just before it calls {}, and another takes over",
    "orchestrator-dies": "the orchestrator commits {}, and dies before it publishes",
    "deadline": "{} is held up until the deadline has passed",
    "cancel": "a person cancels the run while {} is on its way",
}


class Story:
    """Calls are put into words only when it is told, which is rare, and by then their transactions have ended."""

    def __init__(self) -> None:
        self._lines: list[tuple[str, bool, str | Call]] = []

    def tell(self, run_id: str, text: str) -> None:
        self._lines.append((run_id, False, text))

    def fault(self, run_id: str, fault: str, subject: str) -> None:
        self._lines.append((run_id, True, _FAULTS[fault].format(subject)))

    def call(self, call: Call) -> None:
        self._lines.append((call.run_id, False, call))

    def lines(self) -> Iterator[str]:
        for number, (run_id, is_fault, what) in enumerate(self._lines, 1):
            text = what if isinstance(what, str) else _call(what)
            yield f"{number:>3}. {'FAULT' if is_fault else '':5} {run_id}: {text}"


def about(envelope: Start | Command | Reply) -> str:
    if isinstance(envelope, Start):
        return "the start"
    step = envelope.step if envelope.direction is Direction.DO else f"undo {envelope.step}"
    if isinstance(envelope, Reply):
        return f'the reply "{envelope.outcome}" from {step}'
    return f"the {'settle' if envelope.settle else 'command'} for {step}"


def _call(call: Call) -> str:
    if call.error:
        ending = f"raises {describe(call.error)}"
    else:
        ending = "returns" if call.result is None else f"returns {_brief(call.result)}"
        if call.transactional:
            ending += ", and commits" if call.outcome == "done" else ", but is rolled back"
    return f"{call.label}({_brief(call.input)}) {ending}" + ("" if call.transactional else f" [key {call.key[:8]}]")


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."
