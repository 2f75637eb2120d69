"""The sagas and handlers of the `features` case."""

from typing import Any

from pydantic import BaseModel

from benchmarks.orders import Order
from benchmarks.workloads import STEPS, Done, chained_order, idle, order, result_of
from sagaflow import App, Context, Participant, Saga, Signal, Step, TxContext

NO_EFFECT = "it leaves nothing to undo"


class Placed(BaseModel):
    number: int


async def create_table(tx: Any) -> None:
    await tx.execute("CREATE TABLE IF NOT EXISTS heard (number integer)")


echo = Step("extras.echo", str, str, keep=NO_EFFECT)
enter, leave = Step("extras.enter", int, keep=NO_EFFECT), Step("extras.leave", int, int, keep=NO_EFFECT)
announce = Step("extras.announce", int, keep=NO_EFFECT)
approval = Signal("approval", int)

echoing = Saga("echoing", str).step(echo)
locked = Saga("locked", int).lock(lambda number: "the one").step(enter).step(leave)
signalled = Saga("signalled", Order).step(STEPS[0]).wait(approval).step(STEPS[1])
announcing = Saga("announcing", int).step(announce)

extras, listener = Participant("extras"), Participant("listener", setup=create_table)
inside: set[int] = set()


@extras.action(echo)
async def send_back(text: str, ctx: Context) -> str:
    return text


@extras.action(enter)
async def come_in(number: int, ctx: Context) -> None:
    inside.add(number)


@extras.action(leave)
async def count_and_leave(number: int, ctx: Context) -> int:
    present = len(inside)
    inside.discard(number)
    return present


@extras.action(announce)
async def emit(number: int, ctx: Context) -> None:
    ctx.emit(Placed(number=number))


@listener.on(Placed, transactional=True)
async def take_note(event: Placed, ctx: TxContext) -> None:
    await ctx.tx.execute("INSERT INTO heard VALUES ($1)", event.number)


blocking = Participant("bench")


def register(step: Step[Order, Done]) -> None:
    @blocking.action(step)
    def do_nothing(cmd: Order, ctx: Context) -> Done:
        return result_of(step, cmd)

    @blocking.compensation(step)
    def undo_nothing(cmd: Order, done: Done, ctx: Context) -> None:
        pass


for each in STEPS:
    register(each)

app = App(sagas=[order, chained_order, echoing, locked, signalled, announcing], participants=[idle, extras, listener])
plain = App(sagas=[order], participants=[blocking])
