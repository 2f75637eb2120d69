"""Noticing that the database has been restarted, promoted or restored, and beginning a new era when it has."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from sagaflow.process.environment import Environment
from sagaflow.store.eras import Cause, Era, EraStore, Question, Rewind, in_use, is_inbox

LOOK_EVERY = 1.0
FAR_AHEAD = 60.0
"""A time this far in the future came from a wrong clock. `set_fence` has the same limit."""
ROLLING_FOR = 600.0
"""A process that starts this soon after an era began may have had runs in the one before."""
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
            if not ended and not await self._add_own_questions(eras):
                break
            self._seen = {name: era for name, era in self._seen.items() if name not in ended}
        for name in self._subjects:
            self._report(eras[name])
        self._seen = {name: eras[name] for name in self._subjects}
        if any(abs(self._environment.clock() - era.alive_at) > LOOK_EVERY / 2 for era in self._seen.values()):
            await self._store.keep_alive(list(self._subjects))
        return eras

    async def _add_own_questions(self, eras: dict[str, Era]) -> bool:
        """In a rolling deploy, the process that began an era may lack some steps. Return whether any were lacking."""
        is_lacking = False
        for subject, contracts in self._subjects.items():
            era, now = eras[subject], self._environment.clock()
            is_recent = era.is_asking(now) or era.began_at >= self._started_at - ROLLING_FOR
            if era.rewind and is_recent and (lacking := set(contracts) - era.rewind.questions.keys()):
                era.rewind.questions |= {contract: Question() for contract in lacking}
                era.revision, is_lacking = era.revision + 1, True
                await self._store.update(era)
        return is_lacking

    def _next_era(self, subject: str, eras: dict[str, Era]) -> Era | None:
        """None if the present era lasts."""
        now, old, signs = self._environment.clock(), eras.get(subject), self._signs(subject, eras)
        if old and not signs:
            return None
        if old and old.rewind and old.is_asking(now):
            signs.append(old.rewind)
        if rewind := _merged(signs):
            # Runs older than the retention period are not lost but pruned.
            rewind.since = max(rewind.since, (old.alive_at if old else now) - (self._environment.retention or now), 0)
            rewind.questions = {contract: Question() for contract in self._subjects[subject]}
        # Participants refuse commands from before their fence, so a clock that is a little behind must not count.
        began_at = old.began_at + 0.001 if old and now <= old.began_at < now + FAR_AHEAD else now
        return Era(subject, began_at, revision=old.revision + 1 if old else 1, rewind=rewind)

    def _signs(self, subject: str, eras: dict[str, Era]) -> list[Rewind]:
        """Each sign that the database has gone back, and the time from which it may lack commits."""
        old, seen = eras.get(subject), self._seen.get(subject)
        if old is None:
            lately = self._environment.clock() - INHERIT_FOR
            signs = [Rewind(era.ended_by, era.alive_at) for era in in_use(eras).values() if era.ended_by]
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
    cause = max((sign.cause for sign in signs), key=list(Cause).index)
    return Rewind(cause, min(sign.since for sign in signs), is_behind=any(sign.is_behind for sign in signs))
