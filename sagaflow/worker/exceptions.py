"""What an exception from users' code means, however it is wrapped."""

from contextlib import suppress
from dataclasses import dataclass

from sagaflow.core.definition.participant import FailsOn, Handler
from sagaflow.core.inbox import Ending, Verdict
from sagaflow.core.protocol.errors import Failed, TryAgain, parts_of
from sagaflow.core.protocol.limits import clip, describe
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.secrets import Hide, hider
from sagaflow.store import faults


@dataclass(kw_only=True)
class Unexpected(Ending):
    """An ending whose exception is reported, if it comes to count as an attempt."""

    error: BaseException
    hide: Hide | None = None


def hider_for(handler: Handler, command: Command) -> Hide | None:
    return hider([command.input, command.result], handler.step.input.secrets | handler.step.result.secrets)


def interpret(handler: Handler, error: BaseException, command: Command) -> Ending:
    hide = hider_for(handler, command)
    if (ending := _classify(error, handler.fails_on)) is None:
        first, *others = parts_of(error)
        code = clip(type(error if others else first).__name__)
        ending = Unexpected(Verdict.RAISED, code=code, message=describe(error), error=error, hide=hide)
    if hide and ending.message:
        ending.message = clip(hide(ending.message))
    return ending


def is_failure(handler: Handler, error: BaseException) -> bool:
    ending = _classify(error, handler.fails_on)
    return ending is not None and ending.verdict is not Verdict.TRY_AGAIN


def _classify(error: BaseException, fails_on: FailsOn) -> Ending | None:
    """None for an unexpected error."""
    by_parts = _expected_group(error, fails_on) if isinstance(error, BaseExceptionGroup) else None
    return by_parts or _expected(error, fails_on)


def _expected_group(group: BaseException, fails_on: FailsOn) -> Ending | None:
    """A group says that nothing happened only if every part does, and it claims no more than its weakest part."""
    parts = parts_of(group)
    endings = [ending for part in parts if (ending := _expected(part, fails_on))]
    if len(endings) < len(parts):
        return None
    if waits := [ending for ending in endings if ending.verdict is Verdict.TRY_AGAIN]:
        ending = max(waits, key=lambda one: -1 if one.after is None else one.after)
    else:
        ending = min(endings, key=lambda one: one.verdict is Verdict.FAILED_FOR_CERTAIN)
    ending.message = clip("; ".join(dict.fromkeys(one.message for one in endings if one.message)))
    return ending


def _expected(error: BaseException, fails_on: FailsOn) -> Ending | None:
    layers = list(faults.layers(error))
    # A subclass can put anything in these attributes. If they cannot be read, it is an ordinary error.
    with suppress(Exception):
        for layer in layers:
            if isinstance(layer, Failed):
                verdict = Verdict.FAILED_FOR_CERTAIN if layer.certain else Verdict.FAILED
                return Ending(verdict, code=clip(str(layer.code)), message=describe(layer, named=False))
            if isinstance(layer, TryAgain):
                after = TryAgain(after=layer.after).after  # A subclass may have skipped this check and conversion.
                return Ending(Verdict.TRY_AGAIN, code="try_again", message=describe(layer), after=after)
        for layer in layers:
            if isinstance(layer, fails_on):
                return Ending(Verdict.FAILED, code=clip(type(layer).__name__), message=describe(layer, named=False))
    return None
