"""Bounding a consumer's unacked messages in bytes. RabbitMQ only counts them, so the count follows their size."""

from sagaflow.core.protocol.limits import MAX_PAYLOAD

MOST = 2000
"""The highest prefetch that quorum queues are meant for."""


class Prefetch:
    def __init__(self, limit: int, max_bytes: int | None) -> None:
        self._limit = min(limit, MOST)
        self._max_bytes = max_bytes
        self._average_size: float | None = None
        self.count = self._fitting()
        """The prefetch that is in force."""

    def observe(self, size: int) -> None:
        self._average_size = size if self._average_size is None else (15 * self._average_size + size) / 16

    def wanted(self, unacked: int) -> int:
        """The count to use now. Each change costs the broker some work, so small differences are let be.

        A changed count comes on top of the messages that are unacked at that moment. So the way down is to 1 first,
        and up again when those have been acked.
        """
        fitting = self._fitting()
        if self.count > 2 * fitting:
            return 1
        may_grow = fitting >= 2 * self.count or fitting == self._limit
        return fitting if may_grow and unacked <= fitting else self.count

    def _fitting(self) -> int:
        """Until a message has been seen, they are taken to be as large as a payload can be."""
        if self._max_bytes is None:
            return self._limit
        size = MAX_PAYLOAD if self._average_size is None else max(self._average_size, 1)
        return max(1, min(self._limit, int(self._max_bytes / size)))
