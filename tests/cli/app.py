"""Sagas whose input says how each handler misbehaves, until a test mends the run. Tests and handlers meet in files."""

import asyncio
import logging
import os
import time
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from sagaflow import App, Failed, Participant, Retry, Saga, Step
from sagaflow.core.inbox import leases

# Work that a worker leaves behind waits for its lease to end.
leases.LEASE = float(os.environ.get("LEASE", leases.LEASE))


class Script(BaseModel):
    do: dict[str, str] = {}
    """By handler: a, b, c, t, s, -a (its compensation) and so on, or "build"."""
    text: str = ""
    n: int = 0


class Receipt(BaseModel):
    text: str


def note_file(folder, run_id, what):
    return Path(folder) / f"{sha256(run_id.encode()).hexdigest()[:16]}.{what}"


def is_mended(run_id):
    return note_file(os.environ["NOTES"], run_id, "mended").exists()


def begin(name, cmd, ctx):
    with note_file(os.environ["NOTES"], ctx.run_id, "calls").open("a") as calls:
        calls.write(f"{name} {ctx.attempt} {ctx.idempotency_key}\n")
    return None if is_mended(ctx.run_id) else cmd.do.get(name)


def block(run_id):
    while not is_mended(run_id):
        time.sleep(0.02)


async def behave(name, cmd, ctx):
    match begin(name, cmd, ctx):
        case "fail":
            raise Failed(cmd.text or "declined", code="card")
        case "raise":
            secret = "in-a-local-variable"  # noqa: F841
            raise ConnectionError(cmd.text or "the gateway timed out")
        case "hang" | "hang, then fail" as how:
            while not is_mended(ctx.run_id):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if how != "hang":
                raise Failed("declined", code="card")
        case "block the loop":
            block(ctx.run_id)
        case "log":
            logging.getLogger("shop").warning("standard %s", cmd.text, extra={"sku": "tea"})
            ctx.log.info("structured", text=cmd.text, odd={(1, 2): float("nan")})
    return Receipt(text=cmd.text)


shop = Participant("shop")
A, B, C, T, S = (Step(f"shop.{name}", Script, Receipt) for name in "abcts")
AWAY = Step("away.x", Script, Receipt)


def register(step):
    name = step.name[-1]

    @shop.action(step, transactional=step is T)
    async def action(cmd, ctx):
        return await behave(name, cmd, ctx)

    @shop.compensation(step)
    async def compensation(cmd, result, ctx):
        await behave(f"-{name}", cmd, ctx)


for step in (A, B, C, T):
    register(step)


@shop.action(S)
def in_a_thread(cmd, ctx):
    if begin("s", cmd, ctx):
        block(ctx.run_id)
    return Receipt(text=cmd.text)


@shop.compensation(S)
def undo_in_a_thread(cmd, result, ctx):
    begin("-s", cmd, ctx)


def build(run):
    if "build" in run.input.do and not is_mended(run.id):
        raise KeyError("sku")
    return run.input


def saga(name, **options):
    return Saga(name, Script, **{"retry": Retry(attempts=1), **options}).step(A)


sagas = [
    saga("order").step(B, build).step(C),
    saga("careful", on_failure="stop").step(T).step(C),
    saga("pivoted").pivot(B).step(C),
    saga("hasty").step(B, deadline=1).step(C),
    saga("hasty_tx").step(T, deadline=1).step(C),
    saga("patient", retry=Retry(delay=600)).step(B),
    Saga("b", Script).step(B),
    Saga("s", Script).step(S),
    saga("unheard").step(AWAY, deadline=0.5),
]
app = App(sagas=sagas, participants=[shop])
empty = App()
only_sagas = App(sagas=sagas)
only_participants = App(participants=[shop])
