"""The course of a soak: each kind of fault alone and timed, then a storm of them, then quiet and the audit."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from chaos.audit import audit, read_trail
from chaos.customers import Crowd, Customer
from chaos.faults.blow import Blow, Dud
from chaos.faults.broker import BALLAST, purge_queues
from chaos.faults.kinds import Kind
from chaos.stage import NAMESPACE, TOPOLOGY, Stage
from chaos.waiting import PATIENCE, until
from sagaflow import Client
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Action, Verb
from sagaflow.transport.rabbitmq.broker import RabbitMQ

CALM_CROWD, STORM_CROWD = 60, 600


@dataclass
class Findings:
    injected: Counter[str] = field(default_factory=Counter)
    recoveries: dict[str, tuple[float, float | None]] = field(default_factory=dict)
    """For each kind, the seconds that it took and its limit."""
    customers: list[Customer] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Soak:
    def __init__(self, stage: Stage, kinds: list[Kind], seed: int, say: Callable[[str], object]) -> None:
        self._stage, self._kinds, self._seed, self._say = stage, kinds, seed, say
        self._dice = random.Random(seed)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._purges: list[float] = []
        self._findings = Findings()

    async def run(self, *, runs: int, faults: int, timed: bool) -> Findings:
        servers, findings = self._stage.servers, self._findings
        async with Client(servers.broker_url, namespace=NAMESPACE) as client, asyncio.TaskGroup() as group:
            crowd = self._crowd = Crowd(client, self._seed)
            findings.customers, crowd.size = crowd.everyone, CALM_CROWD
            shopping = group.create_task(crowd.run())
            await until(lambda: len(crowd.everyone) > 3 * CALM_CROWD)
            for kind in self._kinds if timed else ():
                await self._time(kind)
            crowd.size = min(STORM_CROWD, runs // 5)
            await self._storm(faults - findings.injected.total(), runs)
            crowd.size = 0
            self._say(f"the faults are over; the purges destroyed {self._stage.purged:,} messages")
            await until(lambda: not crowd.waiting)
            shopping.cancel()
        findings.problems += await self._audit()
        return findings

    async def _inject(self, kind: Kind, blow: Blow) -> float:
        async with AsyncExitStack() as stack:
            for turn in kind.turns(blow):
                await stack.enter_async_context(self._turns[turn])
            self._say(f"{kind.name}: {blow.target}, after {len(self._crowd.everyone):,} starts")
            try:
                async with kind.strike(blow):
                    since = time.time()
            except Dud as dud:
                self._findings.problems.append(f"{kind.name} had no effect on {blow.target}: {dud}")
                return time.time()
        self._findings.injected[kind.name] += 1
        self._purges += [since] * (kind.strike is purge_queues)
        return since

    async def _time(self, kind: Kind) -> None:
        """Recovery lasts until every run that was in flight has had its next effect or has ended.

        Runs that take locks are left out, since they also wait for each other, for signals and for sleeps.
        """
        blow = kind.blow(self._stage, self._dice)
        if kind.name.endswith("worker"):  # The slowest to recover, since its claims have leases.
            blow = blow._replace(target=next(name for name in kind.targets if name.startswith("payments")))
        self._crowd.size = STORM_CROWD if kind.strike is purge_queues else CALM_CROWD  # It needs a backlog.
        since = await self._inject(kind, blow._replace(seconds=min(blow.seconds, 3)))
        self._crowd.size = CALM_CROWD
        caught = [who for who in self._crowd.everyone if who.began < since < who.ended and not who.saga.plan.locking]
        await until(lambda: all(who.run for who in caught), 60)
        trail = await read_trail(self._stage)
        stood = [
            (min([who.ended, *(effect.at for effect in trail[who.id] if effect.at > since)]) - since, who.id)
            for who in caught
        ]
        took, id = max(stood, default=(0, ""))
        self._findings.recoveries[kind.name] = took, kind.limit
        if kind.limit and took > kind.limit:
            self._findings.problems.append(f"{kind.name}: {id} stood for {took:.1f} s; the limit is {kind.limit} s")

    async def _storm(self, faults: int, runs: int) -> None:
        """Faults overlap. Each is due at a count of starts, so they are spread over the runs on any machine."""
        every, everyone = self._kinds, self._crowd.everyone
        unseen = [kind for kind in every if kind.name not in self._findings.injected]
        plan = [*unseen, *self._dice.choices(every, [kind.weight for kind in every], k=max(faults, 0))][:faults]
        blows = [(kind, kind.blow(self._stage, self._dice)) for kind in plan]
        first = len(everyone)

        def has_reached(number: int) -> bool:
            return len(everyone) >= first + (runs - first) * number / len(blows)

        async with asyncio.TaskGroup() as group:
            for number, (kind, blow) in enumerate(blows):
                await until(partial(has_reached, number), 10)
                group.create_task(self._inject(kind, blow))
                await asyncio.sleep(0.5)
        await until(lambda: len(everyone) >= runs, 3600)

    async def _audit(self) -> list[str]:
        """Events and the records of choreographed runs follow the last answer, so look until they are in."""
        give_up, last, changed_at = time.monotonic() + PATIENCE, None, 0.0
        while problems := await audit(self._stage, self._crowd.everyone, self._purges):
            if problems != last:
                last, changed_at = problems, time.monotonic()
            if is_beyond_repair(problems) or time.monotonic() > min(give_up, changed_at + PATIENCE / 2):
                break
            await asyncio.sleep(1)
        self._stage.fleet.check()
        broker = RabbitMQ([self._stage.servers.rabbitmq.url], TOPOLOGY.dead)
        try:
            bodies = [letter.body async for letter in broker.browse(TOPOLOGY.dead.queue, None)]
        finally:
            await broker.close()
        dead = [wire.decode(body)[0] for body in bodies if body != BALLAST]
        # A signal that came too late is kept if a fault stopped its sender from hearing so.
        unexpected = sum(not (isinstance(letter, Action) and letter.verb is Verb.SIGNAL) for letter in dead)
        return [*problems, *([f"{unexpected} dead letters"] if unexpected else [])]


def is_beyond_repair(problems: list[str]) -> bool:
    return any("its effects were" in problem or "is stuck" in problem for problem in problems)
