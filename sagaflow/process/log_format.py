"""One log format for sagaflow, its libraries and users' code: JSON lines, or readable lines on a terminal."""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import structlog
from structlog.typing import EventDict

from sagaflow.core.protocol.limits import describe, hide_passwords
from sagaflow.process.terminal_text import printable, printable_lines

_AMQP_LIBRARIES = ("aio_pika", "aiormq", "pamqp")
_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_encode = json.JSONEncoder(separators=(",", ":"), default=str, allow_nan=False).encode


def configure(level: str) -> None:
    number = logging.getLevelNamesMapping()[level.upper()]
    render = _for_terminal() if sys.stderr and sys.stderr.isatty() else _as_json
    writer = _Writer()
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(number),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Bridge()], level=number, force=True)
    logging.captureWarnings(True)
    for library in _AMQP_LIBRARIES:
        # Silence the AMQP libraries. Their errors duplicate the outages that sagaflow logs, and their debug lines
        # include the login frame, which contains the password.
        logging.getLogger(library).setLevel(logging.WARNING if number == logging.DEBUG else logging.CRITICAL)


def _as_json(_logger: object, level: str, event: EventDict) -> str:
    line = {"timestamp": datetime.now(UTC).isoformat(), "level": level, "event": event.pop("event", None), **event}
    try:
        return _encode(line)
    except Exception:  # A log call must not fail the handler that makes it.
        return _encode({key: _plain(value) for key, value in line.items()})


def _plain(value: object) -> str:
    try:
        return str(value)
    except Exception as error:
        return f"(cannot be shown: {describe(error)})"


def _for_terminal() -> Callable[[object, str, EventDict], str]:
    console = structlog.dev.ConsoleRenderer(colors=not os.environ.get("NO_COLOR"), sort_keys=False)

    def render(logger: object, level: str, event: EventDict) -> str:
        trace = event.pop("exception", None)
        fields = {printable(key): printable(_plain(value)) for key, value in event.items() if value is not None}
        line = console(logger, level, {"timestamp": f"{datetime.now():%H:%M:%S}", "level": level, **fields})
        return f"{line}\n{printable_lines(_plain(trace))}" if trace else line

    return render


class _Writer:
    """Writes log lines to standard error.

    It uses one system call for each line and no lock, so that threads, child processes and signal handlers can all
    log safely.
    """

    def msg(self, line: str) -> None:
        data = f"{hide_passwords(line)}\n".encode()
        with suppress(OSError):  # Keep working even if the reader of the log has closed the pipe.
            while data:
                data = data[os.write(2, data) :]

    debug = info = warning = error = critical = msg


class _Bridge(logging.Handler):
    """Forwards records from the standard library's `logging` to structlog."""

    def __init__(self) -> None:
        super().__init__()
        # Do not filter by level here. `logging` has already done so, and users may have made one logger more verbose.
        self._log = structlog.wrap_logger(None, wrapper_class=structlog.make_filtering_bound_logger(0)).bind()

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if record.name == "asyncio" and _is_amqp(type(error).__module__):
            return  # asyncio is reporting an AMQP library's future that failed because its connection was lost.
        fields: dict[str, Any] = {key: value for key, value in vars(record).items() if key not in _RECORD_FIELDS}
        fields.pop("event", None)
        fields["logger"] = record.name
        if error and not _is_amqp(record.name):
            fields["exc_info"] = error
        try:
            message = record.getMessage()
        except Exception as fault:
            message = f"{_plain(record.msg)} (cannot be formatted: {describe(fault)})"
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        self._log.bind(**fields).log(level, message)


def _is_amqp(module: str) -> bool:
    return module.partition(".")[0] in _AMQP_LIBRARIES
