"""Three steps on an order of about 250 bytes. Every tenth order is refused at the third, and rolled back."""

from typing import Any

from pydantic import BaseModel

from sagaflow import App, BatchContext, Context, Failed, Participant, Saga, Step, TxContext

ROWS = 10_000


class Order(BaseModel):
    number: int
    customer: str = "customer-000123"
    sku: str = "SKU-4711-BLUE-XL"
    quantity: int = 2
    cents: int = 12_990
    currency: str = "EUR"
    address: str = "Flat 4, 221 Long Example Street, 10115 Exampleton"
    note: str = "Leave with the neighbour if nobody is at home."

    @property
    def refused(self) -> bool:
        return self.number % 10 == 9


class Done(BaseModel):
    number: int


STEPS = [Step(f"bench.{name}", Order, Done) for name in ("reserve", "charge", "ship")]
order = Saga("order", Order).step(STEPS[0]).step(STEPS[1]).step(STEPS[2])


async def create_ledger(tx: Any) -> None:
    await tx.execute("CREATE TABLE IF NOT EXISTS ledger (id integer PRIMARY KEY, n integer NOT NULL DEFAULT 0)")
    await tx.execute("INSERT INTO ledger SELECT generate_series(0, $1::int - 1) ON CONFLICT DO NOTHING", ROWS)


idle = Participant("bench")
bookkeeper = Participant("bench", setup=create_ledger)
batcher = Participant("bench", setup=create_ledger)


def register(step: Step[Order, Done]) -> None:
    def result(cmd: Order) -> Done:
        if cmd.refused and step is STEPS[-1]:
            raise Failed("refused")
        return Done(number=cmd.number)

    async def book(cmd: Order, ctx: TxContext) -> None:
        await ctx.tx.execute("UPDATE ledger SET n = n + 1 WHERE id = $1", cmd.number % ROWS)

    @idle.action(step)
    async def do_nothing(cmd: Order, ctx: Context) -> Done:
        return result(cmd)

    @idle.compensation(step)
    async def undo_nothing(cmd: Order, done: Done, ctx: Context) -> None:
        pass

    @bookkeeper.action(step, transactional=True)
    async def do(cmd: Order, ctx: TxContext) -> Done:
        done = result(cmd)
        await book(cmd, ctx)
        return done

    @bookkeeper.compensation(step, transactional=True)
    async def undo(cmd: Order, done: Done, ctx: TxContext) -> None:
        await book(cmd, ctx)

    batcher.compensation(step, transactional=True)(undo)

    @batcher.batch(step)
    async def do_all(cmds: list[Order], ctx: BatchContext) -> list[Done | Failed]:
        refused = {cmd.number for cmd in cmds if cmd.refused and step is STEPS[-1]}
        rows = sorted((cmd.number % ROWS,) for cmd in cmds if cmd.number not in refused)
        await ctx.tx.executemany("UPDATE ledger SET n = n + 1 WHERE id = $1", rows)
        return [Failed("refused") if cmd.number in refused else Done(number=cmd.number) for cmd in cmds]


for each in STEPS:
    register(each)

empty = App(sagas=[order], participants=[idle])
ledger = App(sagas=[order], participants=[bookkeeper])
batch = App(sagas=[order], participants=[batcher])
