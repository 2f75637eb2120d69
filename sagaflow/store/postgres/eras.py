"""The operations of `EraStore`. SQLite has none: its one file holds the inboxes too, so nobody is left to ask."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from sagaflow.store.eras import Cause, Era, Rewind
from sagaflow.store.sql.statements import Statements

_REWIND = TypeAdapter[Rewind | None](Rewind | None)


class PostgresEraStore:
    def __init__(self, statements: Statements, namespace: str) -> None:
        self._statements = statements
        self._namespace = namespace

    async def read(self) -> dict[str, Era]:
        rows = await self._statements.fetch("read_eras", self._namespace)
        return {
            subject: Era(subject, began_at, alive_at, revision, _REWIND.validate_json(rewind), cause and Cause(cause))
            for subject, began_at, alive_at, revision, rewind, cause in rows
        }

    async def keep_alive(self, subjects: Sequence[str]) -> None:
        await self._statements.fetch("keep_eras_alive", self._namespace, list(subjects))

    async def begin(self, era: Era) -> bool:
        return await self._write("begin_era", era)

    async def update(self, era: Era) -> bool:
        return await self._write("update_era", era)

    async def _write(self, name: str, era: Era) -> bool:
        rewind = _REWIND.dump_json(era.rewind).decode()
        return bool(
            await self._statements.fetch(name, self._namespace, era.subject, era.began_at, era.revision, rewind)
        )

    async def end_all(self, since: float) -> None:
        await self._statements.fetch("end_eras", self._namespace, since)
