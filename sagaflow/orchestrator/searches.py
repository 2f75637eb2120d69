"""Answering `client.list`. A search may be slow, so no run waits for it."""

import asyncio

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.errors import NotFound, Unavailable
from sagaflow.core.protocol.messages import Answer, Query, Search
from sagaflow.core.protocol.report import report
from sagaflow.process.environment import Resources
from sagaflow.store.runs import Filter
from sagaflow.transport.publisher import Publisher, all_confirmed

MOST_WAITING = 256
PAGE_BYTES = 2 << 20
"""A page ends with the run whose journal takes it past this."""


class Searches:
    """They take turns, which leaves the other connections to the runs. A client repeats one that gets no answer."""

    def __init__(self, resources: Resources, publisher: Publisher, tasks: Tasks) -> None:
        self._store = resources.database.runs(resources.namespace)
        self._publisher = publisher
        self._tasks = tasks
        self._turn = asyncio.Lock()
        self._waiting: set[tuple[str, str]] = set()

    def take(self, query: Query, search: Search) -> None:
        if not query.client or (query.client, query.request) in self._waiting:
            return
        answer = Answer(client=query.client, request=query.request)
        if len(self._waiting) < MOST_WAITING:
            self._waiting.add((answer.client, answer.request))
            self._tasks.spawn(self._answer(query.saga, search, answer))
        else:
            answer.error, answer.message = "unavailable", f"{MOST_WAITING} searches are waiting. Try again later."
            self._publisher.try_send([answer])

    async def _answer(self, saga: str, search: Search, answer: Answer) -> None:
        try:
            async with self._turn:
                await self._fill(saga, search, answer)
        except NotFound as error:
            answer.error, answer.message = "not_found", str(error)
        except Unavailable:  # Its text would tell a client the database's address.
            answer.error, answer.message = "unavailable", "The orchestrator's database did not answer. Try again later."
        finally:
            self._waiting.discard((answer.client, answer.request))
        await all_confirmed(self._publisher.try_send([answer]))

    async def _fill(self, saga: str, search: Search, answer: Answer) -> None:
        wanted = Filter(
            saga=saga, status=search.status and str(search.status), labels=search.labels, after=search.after
        )
        ids = await self._store.find(wanted, search.limit + 1)
        loaded = await self._store.refresh(dict.fromkeys(ids[: search.limit]), PAGE_BYTES) if ids else {}
        runs = [found.run for found in loaded.values() if found]
        answer.runs = [report(run) for run in runs if search.status in (None, run.head.status)]  # It may have moved on.
        answer.next = runs[-1].origin.id if runs and len(loaded) < len(ids) else None
