"""The library's logger. Only the command line configures logging."""

import logging
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger


def get_logger(**bound: Any) -> FilteringBoundLogger:
    # Without configuration, structlog prints every level to standard output, which would mix with the output of the
    # user's program. In that case, log through the standard library instead.
    if structlog.is_configured():
        log = structlog.get_logger("sagaflow")
    else:
        log = structlog.wrap_logger(
            logging.getLogger("sagaflow"),
            processors=[
                structlog.stdlib.filter_by_level,
                structlog.processors.format_exc_info,
                structlog.processors.KeyValueRenderer(key_order=["event"]),
            ],
        )
    logger: FilteringBoundLogger = log.bind(**bound)
    return logger
