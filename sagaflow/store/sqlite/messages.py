"""The operations on the two tables that stand in for the broker in embedded mode."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic_core import from_json

from sagaflow.store.sql.statements import Statements


class Message(NamedTuple):
    id: int
    exchange: str
    key: str
    body: bytes
    headers: Mapping[str, str]


class MessageStore:
    def __init__(self, statements: Statements) -> None:
        self._fetch = statements.fetch

    async def bind(self, exchange: str, key: str, queue: str) -> None:
        await self._fetch("bind_queue", exchange, key, queue)

    async def delete_queue(self, queue: str) -> None:
        await self._fetch("unbind_queue", queue)
        await self._fetch("purge_queue", queue)

    async def mark_consumed(self, queue: str) -> None:
        await self._fetch("mark_consumed", queue)

    async def clear_consumed(self) -> None:
        await self._fetch("clear_consumed")

    async def depth(self, queue: str) -> tuple[int, bool] | None:
        """How many messages the queue holds, and whether it is marked as consumed. None if nothing is bound to it."""
        ((consumed, messages),) = await self._fetch("find_queue", queue)
        return None if consumed is None else (messages, bool(consumed))

    async def add(
        self,
        queue: str,
        exchange: str,
        key: str,
        body: bytes,
        headers: Mapping[str, str] | None,
        expires_at: float | None,
    ) -> None:
        """With no queue named, the message goes to every queue that is bound to its key."""
        await self._fetch("add_message", queue, exchange, key, expires_at, headers, body)

    async def newest(self, after: int) -> dict[str, int]:
        """The highest id in each queue that has a message after that id."""
        return {row[0]: row[1] for row in await self._fetch("find_new_messages", after)}

    async def read(self, queue: str, after: int, limit: int | None, max_bytes: float) -> list[Message]:
        rows = await self._fetch("read_messages", queue, after, limit or -1, max_bytes)
        return [
            Message(id, exchange, key, body, from_json(headers or "{}")) for id, exchange, key, body, headers in rows
        ]

    async def delete(self, ids: Sequence[int], expired_before: float = 0) -> None:
        await self._fetch("delete_messages", list(ids), expired_before)
