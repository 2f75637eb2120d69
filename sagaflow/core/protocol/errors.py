"""The exceptions that sagaflow raises, and the two that handlers raise."""

from datetime import timedelta

from pydantic import ValidationError


class SagaflowError(Exception):
    """Base of every error whose message is written for the user: what happened and what to do."""


class DefinitionError(SagaflowError):
    """A step, saga, participant or app is defined in a way that sagaflow cannot run safely."""


class ConfigurationError(SagaflowError):
    """A setting is missing or wrong."""


class InvalidInput(SagaflowError, ValueError):
    """A value does not fit its model, is past a limit, or would not arrive as it was sent."""


class Conflict(SagaflowError):
    """The run id is taken by a run with another saga or input."""


class NotFound(SagaflowError):
    """There is no such saga or run."""


class Refused(SagaflowError):
    """The action does not apply to the run as it now stands."""


class Unavailable(SagaflowError):
    """The broker or the database cannot be reached. Trying again is safe."""


class WaitTimeout(SagaflowError, TimeoutError):
    """No answer came in time. The run, or the request, is not affected."""


class Failed(Exception):
    """Raised by a handler: the step definitely did not happen, and trying again will not help.

    Pass `certain=True` if the external service reported this failure for the idempotency key. The failure then also
    covers earlier attempts whose outcome is unknown.
    """

    # These are for a subclass that does not call `__init__`.
    code: str = "failed"
    certain: bool = False

    def __init__(self, message: str = "", *, code: str = "failed", certain: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.certain = certain


class TryAgain(Exception):
    """Raised by a handler: nothing happened. Try again `after` this long, or after the usual backoff."""

    after: float | None = None

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.after = after.total_seconds() if isinstance(after, timedelta) else after
        if self.after is not None and not self.after < float("inf"):
            raise ValueError(f"TryAgain(after={after!r}) would never try again. Pass a finite duration.")


def parts_of(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, at any depth. Any other exception is its own only part."""
    parts, left = [], [error]
    while left:
        if isinstance(one := left.pop(), BaseExceptionGroup):
            left += reversed(one.exceptions)
        else:
            parts.append(one)
    return parts


def summarise(error: ValidationError) -> str:
    """Summarise the first few validation errors in one line, without the values, which may be private or huge."""
    if error.error_count() > 10_000:  # Listing them would take seconds.
        return f"it has {error.error_count():,} faults"
    faults = error.errors(include_url=False, include_input=False, include_context=False)
    lines = [f"{'.'.join(map(str, f['loc']))[:100]}: {f['msg'][:200]}".removeprefix(": ") for f in faults[:3]]
    return "; ".join(lines) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
