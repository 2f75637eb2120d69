"""The workloads in sagaflow's terms: three steps, of which the third refuses every tenth order."""

from typing import Any

from pydantic import BaseModel

from benchmarks.load import PATIENCE
from benchmarks.orders import ROWS, STEP_NAMES, Order, Outcome, is_refused
from sagaflow import App, BatchContext, Client, Context, Failed, Participant, Run, Saga, Step, TxContext

BOOK = "UPDATE ledger SET n = n + 1 WHERE id = $1"


class Done(BaseModel):
    number: int


STEPS = [Step(f"bench.{name}", Order, Done) for name in STEP_NAMES]


def three_steps(saga: Saga[Order]) -> Saga[Order]:
    return saga.step(STEPS[0]).step(STEPS[1]).step(STEPS[2])


order = three_steps(Saga("order", Order))
chained_order = three_steps(Saga("chained", Order, mode="choreographed"))


def refuses(step: Step[Order, Done], cmd: Order) -> bool:
    return is_refused(cmd.number, step.name.removeprefix("bench."))


def result_of(step: Step[Order, Done], cmd: Order) -> Done:
    if refuses(step, cmd):
        raise Failed("refused")
    return Done(number=cmd.number)


def outcome_of(run: Run[Any]) -> Outcome:
    return Outcome(run.status.value, done.number if (done := run.get(STEPS[1])) else -1)


async def place(client: Client, saga: Saga[Order], placed: Order) -> Outcome:
    handle = await client.start(saga, placed, id=f"order-{placed.number}")
    return outcome_of(await handle.wait(PATIENCE))


idle, bookkeeper, batcher = Participant("bench"), Participant("bench"), Participant("bench")


def register(step: Step[Order, Done]) -> None:
    @idle.action(step)
    async def do_nothing(cmd: Order, ctx: Context) -> Done:
        return result_of(step, cmd)

    @idle.compensation(step)
    async def undo_nothing(cmd: Order, done: Done, ctx: Context) -> None:
        pass

    @bookkeeper.action(step, transactional=True)
    async def do(cmd: Order, ctx: TxContext) -> Done:
        done = result_of(step, cmd)
        await ctx.tx.execute(BOOK, cmd.number % ROWS)
        return done

    @bookkeeper.compensation(step, transactional=True)
    async def undo(cmd: Order, done: Done, ctx: TxContext) -> None:
        await ctx.tx.execute(BOOK, cmd.number % ROWS)

    batcher.compensation(step, transactional=True)(undo)

    @batcher.batch(step)
    async def do_all(cmds: list[Order], ctx: BatchContext) -> list[Done | Failed]:
        await ctx.tx.executemany(BOOK, sorted((cmd.number % ROWS,) for cmd in cmds if not refuses(step, cmd)))
        return [Failed("refused") if refuses(step, cmd) else Done(number=cmd.number) for cmd in cmds]


for each in STEPS:
    register(each)

empty = App(sagas=[order], participants=[idle])
ledger = App(sagas=[order], participants=[bookkeeper])
batch = App(sagas=[order], participants=[batcher])
choreographed = App(sagas=[chained_order], participants=[idle])
