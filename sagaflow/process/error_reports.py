"""Reporting what users' code raises, to the log and to Sentry.

Sentry is used only if the user's program has set it up. It is called directly, because its logging integration is not
on by default in every version, and does not see what structlog writes.
"""

import contextvars
import sys
import traceback
from collections.abc import Iterable
from functools import partial
from typing import Any

from structlog.typing import FilteringBoundLogger

from sagaflow.core.engine.transition import CodeError
from sagaflow.core.protocol.secrets import Hide


def log_exception(
    log: FilteringBoundLogger, event: str, error: BaseException, *, hide: Hide | None = None, **fields: object
) -> None:
    """Log an unexpected exception as an error, and send it to Sentry with the fields, such as `run_id`, as tags.

    Give `hide` if the code that raised had secrets in reach.
    """
    trace = {"exception": hide("".join(traceback.format_exception(error)))} if hide else {"exc_info": error}
    if (sentry := _sentry()) is None:
        log.error(event, **fields, **trace)
        return
    with sentry.new_scope() as scope:
        scope.add_event_processor(lambda _report, _hint: None)  # A logging integration would report it a second time.
        log.error(event, **fields, **trace)
    with sentry.new_scope() as scope:
        for name, value in fields.items():
            scope.set_tag(f"sagaflow.{name}", value)
        scope.add_event_processor(partial(_without_secrets, hide))
        sentry.capture_exception(error)


def log_code_errors(log: FilteringBoundLogger, errors: Iterable[CodeError]) -> None:
    for saga, run_id, step, error, hide in errors:
        log_exception(log, "saga's code raised", error, hide=hide, saga=saga, run_id=run_id, step=step)


def fresh_context() -> contextvars.Context:
    """A copy of the context variables for one call of users' code. Sentry's scopes are mutable, so it has its own."""
    if (sentry := _sentry()) is None:
        return contextvars.copy_context()
    with sentry.isolation_scope() as scope:
        scope.clear_breadcrumbs()  # They are about other runs.
        return contextvars.copy_context()


def _sentry() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    return sentry if sentry and hasattr(sentry, "get_client") and sentry.get_client().is_active() else None


def _without_secrets(hide: Hide | None, report: dict[str, Any], _hint: object) -> dict[str, Any]:
    """Variables and breadcrumbs can hold a secret that is cut or encoded, so they are dropped and not masked.

    sagaflow's own variables and statements are always dropped, since they hold the data of other steps and runs.
    """
    for exception in report.get("exception", {}).get("values", ()):
        stack = exception.get("stacktrace")
        for frame in stack["frames"] if isinstance(stack, dict) else ():
            if hide or (frame.get("module") or "").startswith(("sagaflow.", "asyncpg.", "sentry_sdk.")):
                frame.pop("vars", None)
    crumbs = () if hide else report.get("breadcrumbs", {}).get("values", ())
    report["breadcrumbs"] = {"values": [crumb for crumb in crumbs if "sagaflow" not in str(crumb.get("message"))]}
    if hide:
        report |= {part: _masked(report[part], hide) for part in ("exception", "extra", "tags") if part in report}
    return report


def _masked(value: Any, hide: Hide) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value
