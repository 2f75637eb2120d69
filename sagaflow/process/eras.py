"""Noticing that the database has been restarted, promoted or restored, and beginning a new era when it has."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from sagaflow.process.environment import Environment
from sagaflow.store.eras import Cause, Era, EraStore, Question, Rewind, is_inbox

LOOK_EVERY = 1.0
INHERIT_FOR = 86400.0
"""A saga that has no era may have lost it in a restore. So it takes on any restore that was noticed this lately."""
INBOX_PROBLEM = (
    "If it lost commits, steps that were reported done may have lost their writes, and effects outside it may have "
    "lost their records. Nobody can be asked: compare the runs of that time with the service's own data."
)


class EraKeeper:
    def __init__(self, environment: Environment, store: EraStore, subjects: Mapping[str, Sequence[str]]) -> None:
        """`subjects` has, for each, the contracts whose participants are to be asked when its era ends."""
        self._environment = environment
        self._store = store
        self._subjects = subjects
        self._seen: dict[str, Era] = {}
        self._reported: dict[str, float] = {}
        self._started_at = environment.clock()

    async def look(self) -> dict[str, Era]:
        """Return the latest era of everything in the namespace. Those of this process's subjects have not ended."""
        while True:
            eras = await self._store.read()
            ended = {name: era for name in self._subjects if (era := self._next_era(name, eras))}
            for era in ended.values():
                await self._store.begin(era)
            if not ended:
                break
            self._seen = {name: era for name, era in self._seen.items() if name not in ended}
        for name in self._subjects:
            self._report(eras[name])
        self._seen = {name: eras[name] for name in self._subjects}
        if any(abs(self._environment.clock() - era.alive_at) > LOOK_EVERY / 2 for era in self._seen.values()):
            await self._store.keep_alive(list(self._subjects))
        return eras

    def _next_era(self, subject: str, eras: dict[str, Era]) -> Era | None:
        """None if the present era lasts."""
        now, old, signs = self._environment.clock(), eras.get(subject), self._signs(subject, eras)
        if old and not signs:
            return None
        if old and old.rewind and old.rewind.awaited():
            signs.append(old.rewind)
        if rewind := _merged(signs):
            # Runs older than the retention period are not lost but pruned.
            rewind.since = max(rewind.since, (old.alive_at if old else now) - (self._environment.retention or now), 0)
            rewind.questions = {contract: Question() for contract in self._subjects[subject]}
        return Era(subject, now, revision=old.revision + 1 if old else 1, rewind=rewind)

    def _signs(self, subject: str, eras: dict[str, Era]) -> list[Rewind]:
        """Each sign that the database has gone back, and the time from which it may lack commits."""
        old, seen = eras.get(subject), self._seen.get(subject)
        if old is None:
            lately = self._environment.clock() - INHERIT_FOR
            signs = [Rewind(era.ended_by, era.alive_at) for era in eras.values() if era.ended_by]
            signs += [era.rewind for era in eras.values() if era.rewind and era.began_at > lately]
            signs = [Rewind(sign.cause, sign.since) for sign in signs if sign.cause is not Cause.RESTART]
            return signs or ([Rewind(Cause.LOST_COMMITS, 0)] if seen else [])
        signs = [Rewind(old.ended_by, old.alive_at)] if old.ended_by else []
        if seen and (old.began_at, old.revision, old.alive_at) < (seen.began_at, seen.revision, seen.alive_at):
            signs.append(Rewind(Cause.LOST_COMMITS, old.alive_at))
        return signs

    def _report(self, era: Era) -> None:
        """Each process says so once, whichever of them was the first to notice."""
        rewind, log = era.rewind, self._environment.log
        if rewind is None or self._reported.get(era.subject) == era.began_at:
            return
        self._reported[era.subject] = era.began_at
        if rewind.cause is Cause.RESTART or not (era.began_at >= self._started_at or rewind.awaited()):
            return
        self._environment.observer.database_rewound(rewind.cause)
        fields = {"cause": rewind.cause.value, "whole_until": datetime.fromtimestamp(rewind.since, UTC).isoformat()}
        if is_inbox(era.subject):
            fields["problem"] = INBOX_PROBLEM
            log.warning("the inbox's database may have gone back in time", subject=era.subject, **fields)
        else:
            log.warning("the database may have gone back in time: asking participants", saga=era.subject, **fields)


def _merged(signs: list[Rewind]) -> Rewind | None:
    if not signs:
        return None
    return Rewind(max((sign.cause for sign in signs), key=list(Cause).index), min(sign.since for sign in signs))
