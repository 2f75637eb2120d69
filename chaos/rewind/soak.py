"""The course of the soak: load, a failover, load, a restore, load, and then quiet and the audit."""

import asyncio
import json
import math
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime

from chaos.audit import read_trail
from chaos.command import Say
from chaos.rewind.audit import Record, audit, read_blocked, read_records
from chaos.rewind.callers import AwkwardCrowd
from chaos.rewind.rewinds import Loss, fail_over, restore_dump
from chaos.stage import Stage
from chaos.waiting import PATIENCE, until
from demo import DemoError
from sagaflow import Client

CROWD = 100
STILL_FOR = 45.0
"""The audit's findings are final once they have not become fewer for this long. A lease or a resend takes less."""
MOST_DESCRIBED = 20


class RewindSoak:
    def __init__(self, stage: Stage, client: Client, seed: int, say: Say) -> None:
        self._stage, self._say = stage, say
        self._crowd = AwkwardCrowd(client, seed)
        self._problems: list[str] = []

    async def run(self, seconds: float) -> tuple[dict[str, Record], list[str]]:
        """Return the runs as they are at the end, and the problems."""
        crowd = self._crowd
        async with asyncio.TaskGroup() as group:
            crowd.size, shopping = CROWD, group.create_task(crowd.run())
            await until(lambda: len(crowd.everyone) > 2 * CROWD)
            for name, rewind in (("failover", fail_over), ("restore", restore_dump)):
                await asyncio.sleep(seconds)
                await self._live_through(name, rewind)
            await asyncio.sleep(seconds)
            crowd.size = 0
            await self._recover()
            self._problems += await self._settle_and_audit()
            shopping.cancel()
        self._stage.fleet.check()
        await self._describe_problems()
        return await read_records(self._stage), self._problems

    async def _live_through(self, name: str, rewind: Callable[[Stage], Awaitable[Loss]]) -> None:
        loss = await rewind(self._stage)
        self._say(f"{name}, after {len(self._crowd.everyone):,} starts: {loss.changes:,} changes of runs are lost")
        if loss.changes <= 0:
            self._problems.append(f"the {name} lost no commits, so it tested nothing")
        starts, signals = await asyncio.gather(
            self._crowd.repeat_starts(loss.since), self._crowd.change_minds(loss.since)
        )
        self._say(f"{starts:,} starts were repeated, and {signals:,} runs accepted the opposite signal")
        await self._recover()

    async def _recover(self) -> None:
        try:
            outcome = json.loads(await self._stage.fleet.sagaflow("recover", "--yes", "--json"))
        except DemoError as error:
            self._problems.append(str(error))
        else:
            stopped = dict(Counter(run["code"] for run in outcome["stopped"]))
            self._say(f"recover: {outcome['level']:,} level, {outcome['moving']:,} moving, stopped {stopped}")

    async def _settle_and_audit(self) -> list[str]:
        give_up, improved_at, fewest = time.monotonic() + PATIENCE, time.monotonic(), math.inf
        while time.monotonic() < min(give_up, improved_at + STILL_FOR):
            await self._end_waits()
            is_quiet = not self._crowd.waiting
            if len(problems := await audit(self._stage, self._crowd.everyone)) < fewest:
                fewest, improved_at = len(problems), time.monotonic()
            if is_quiet and not problems:
                break
            await asyncio.sleep(1)
        return problems

    async def _end_waits(self) -> None:
        """A run may rightly wait for a signal that was lost, or for a lock that a stopped run has."""
        moving = {id for id, record in (await read_records(self._stage)).items() if not record.is_at_rest}
        await self._crowd.approve_again(moving)
        if cancelled := await self._crowd.give_up(await read_blocked(self._stage)):
            self._say(f"{cancelled:,} orders were cancelled, because stopped runs have their locks")

    async def _describe_problems(self) -> None:
        """Put the history and the trail of the first runs that have a problem among the logs."""
        fleet, trail = self._stage.fleet, await read_trail(self._stage)
        (fleet.folder / "problems.txt").write_text("".join(f"{problem}\n" for problem in self._problems))
        for id in list(dict.fromkeys(re.findall(r"order-\d+", " ".join(self._problems))))[:MOST_DESCRIBED]:
            try:
                history = await fleet.sagaflow("show", id)
            except DemoError as error:
                history = str(error)
            effects = (f"{datetime.fromtimestamp(at):%X.%f} {what}" for at, what, _ in trail[id])
            (fleet.folder / f"{id}.txt").write_text("\n".join([history, "The services' trail:", *effects, ""]))
