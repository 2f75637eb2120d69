"""What happened in one schedule, in words."""

from collections.abc import Callable, Iterator

from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Action, ChildCommand, ChildReport, Command, Envelope, Reply, Start
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.testing.simulator.calls import Call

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
    "cancel": "a person cancels the run while {}",
}


class Story:
    """A call is put into words only in `lines`. Few stories are read, and by then its transaction has ended."""

    def __init__(self, name: Callable[[str], str]) -> None:
        self._name = name
        self._lines: list[tuple[str, bool, str | Call]] = []

    def __len__(self) -> int:
        return len(self._lines)

    def tell(self, run_id: str, text: str) -> None:
        self._lines.append((run_id, False, text))

    def fault(self, run_id: str, fault: str, subject: str) -> None:
        self._lines.append((run_id, True, _FAULTS[fault].format(subject)))

    def call(self, call: Call) -> None:
        self._lines.append((call.run_id, False, call))

    def lines(self) -> Iterator[str]:
        for number, (run_id, is_fault, what) in enumerate(self._lines, 1):
            text = what if isinstance(what, str) else _call(what)
            yield f"{number:>3}. {'FAULT' if is_fault else '':5} {self._name(run_id)}: {text}"


def about(envelope: Envelope) -> str:
    match envelope:
        case Start():
            return "the start"
        case Action():
            return f'the signal "{envelope.step}"'
        case ChildCommand():
            return f'its parent\'s "{"cancel" if envelope.settle else envelope.direction}"'
        case ChildReport():
            return f'the report "{envelope.status}" from child {envelope.step}'
        case Command() if envelope.event:
            return f"the event for {envelope.step}"
    assert isinstance(envelope, Command | Reply)
    step = envelope.step if envelope.direction is Direction.DO else f"undo {envelope.step}"
    if isinstance(envelope, Command):
        kind = "hop" if envelope.hop else "hold" if envelope.hold else "settle" if envelope.settle else "command"
        return f"the {kind} for {step}"
    if envelope.outcome is Outcome.SKIPPED:
        return "the first participant's word of the start"
    return f'the reply "{envelope.outcome}" from {step}'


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
