"""Every limit on names, text and sizes. docs/reference.md states them for users."""

import re
import sys
from datetime import timedelta
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta
from pydantic import TypeAdapter, ValidationError

from sagaflow.core.protocol.errors import DefinitionError, SagaflowError, parts_of, summarise

MAX_PAYLOAD = 1 << 20
MAX_META = 2 << 20
MAX_MESSAGE = 8 << 20
MAX_NESTING = 64
MAX_TEXT = 2000
MAX_STEPS = 1000
MAX_ITEMS = 10_000
MAX_CONCURRENCY = 256
MAX_LOCKS = 100
MAX_EVENTS = 100
MAX_BATCH = 1000
MAX_PAGE = 500
MAX_SECONDS = 100 * 365 * 86400.0
CLOCK_TOLERANCE = 2.0
"""A time that is further in the future than this shows that the clock which gave it is ahead."""

# Names become parts of queue names, where a dot separates the participant from its step.
PARTICIPANT = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}"
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}"
_PRINTABLE = r"^[^\x00-\x1f\x7f-\x9f]*\Z"

Name: TypeAlias = Annotated[str, Meta(pattern=rf"^{NAME}\Z")]
Contract: TypeAlias = Annotated[str, Meta(pattern=rf"^{PARTICIPANT}\.{NAME}\Z")]
Line: TypeAlias = Annotated[str, Meta(min_length=1, max_length=200, pattern=_PRINTABLE)]
Text: TypeAlias = Annotated[str, Meta(max_length=MAX_TEXT)]
Labels: TypeAlias = Annotated[dict[Line, Annotated[str, Meta(max_length=200, pattern=_PRINTABLE)]], Meta(max_length=32)]
Trace: TypeAlias = Annotated[str, Meta(max_length=200)]
"""A W3C traceparent."""
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Ordinal: TypeAlias = Annotated[int, Meta(ge=1, lt=2**31)]
Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Time: TypeAlias = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Duration: TypeAlias = float | timedelta

_TEXT = TypeAdapter(str)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s\"]{1,500}@")


def check_name(what: str, name: str, pattern: str = NAME) -> str:
    if not isinstance(name, str) or not re.fullmatch(pattern, name):
        marks = "'_', '-' and '.'" if pattern == NAME else "'_' and '-'"
        raise DefinitionError(f"{name!r} cannot name a {what}. Use 1 to 63 ASCII letters, digits, {marks}.")
    return name


def plain_text(value: object) -> object:
    """An enum's member, bytes or a subclass of `str` becomes a plain `str`. Anything else is left as it is."""
    if type(value) is str or value is None:
        return value
    try:
        return _TEXT.validate_python(value)
    except ValidationError:
        return value


def as_line(value: object) -> str | None:
    """A user's value as an id or a key, or None if it cannot be one."""
    try:
        line: str = msgspec.convert(plain_text(value), Line)
        line.encode()  # Half of a surrogate pair cannot be stored.
    except (msgspec.ValidationError, UnicodeError):
        return None
    return line


def seconds(what: str, duration: Duration, *, zero: bool = False) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS or not (value or zero):
        raise DefinitionError(
            f"{what} is {duration!r}. Give a positive number of seconds or a timedelta, under 100 years."
        )
    return float(value)


def hide_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1***@", text) if "://" in text else text


def clip(text: str) -> str:
    """Make text safe to send and store: hide URL passwords, escape invalid characters and cut it to `MAX_TEXT`."""
    text = hide_passwords(text[: 2 * MAX_TEXT]).encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 6] + " [cut]"


def describe(error: BaseException, *, named: bool = True) -> str:
    """Describe an exception in text that is safe to send and store. A group is described by its parts."""
    if isinstance(error, BaseExceptionGroup):
        return clip("; ".join(dict.fromkeys(describe(part, named=named) for part in parts_of(error))))
    try:
        text = summarise(error) if isinstance(error, ValidationError) else str(error)
    except BaseException:
        text = "(its text cannot be read)"
    if named and not isinstance(error, SagaflowError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return clip(text)
