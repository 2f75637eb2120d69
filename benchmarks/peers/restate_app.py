"""The saga on Restate, in two shapes: steps inside one service, and a service for each participant."""

from collections.abc import Awaitable, Callable

import restate

from benchmarks.orders import STEP_NAMES, is_refused
from benchmarks.peers.handlers import Json, perform

orders = restate.Service("orders")


async def act(step: str, order: Json) -> Json:
    if is_refused(order["number"], step):
        raise restate.TerminalError("refused")
    return await perform(step, order)


async def compensate(step: str, order: Json) -> Json:
    return await perform(f"undo-{step}", order)


async def run_saga(do: Callable[[str], Awaitable[Json]], undo: Callable[[str], Awaitable[Json]]) -> Json:
    results, status = {}, "completed"
    try:
        for step in STEP_NAMES:
            results[step] = await do(step)
    except restate.TerminalError:
        status = "compensated"
        for step in reversed(results):
            await undo(step)
    return {"status": status, "charged": results["charge"]["number"]}


@orders.handler()
async def inline(ctx: restate.Context, order: Json) -> Json:
    return await run_saga(
        lambda step: ctx.run_typed(step, act, step=step, order=order),
        lambda step: ctx.run_typed(f"undo-{step}", compensate, step=step, order=order),
    )


class Participant:
    """Its handlers are safe to repeat, so they need no journal entry of their own."""

    def __init__(self, step: str) -> None:
        self.service = restate.Service(step)

        @self.service.handler()
        async def do(ctx: restate.Context, order: Json) -> Json:
            return await act(step, order)

        @self.service.handler()
        async def undo(ctx: restate.Context, order: Json) -> Json:
            return await compensate(step, order)

        self.do, self.undo = do, undo


participants = {step: Participant(step) for step in STEP_NAMES}


@orders.handler()
async def calling(ctx: restate.Context, order: Json) -> Json:
    return await run_saga(
        lambda step: ctx.service_call(participants[step].do, order),
        lambda step: ctx.service_call(participants[step].undo, order),
    )


app = restate.app([orders, *(participant.service for participant in participants.values())])
