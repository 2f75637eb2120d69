"""Calling users' code, and turning what it returns into a value."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from sagaflow.concurrency.containment import Aborted
from sagaflow.core.definition.app import Middleware
from sagaflow.core.definition.context import BatchContext, Context, TxContext
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Ending, Verdict
from sagaflow.core.protocol.errors import Failed, InvalidInput, TryAgain
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.values.readers import Checks
from sagaflow.worker import django_orm
from sagaflow.worker.exceptions import interpret


async def call(
    handler: Handler, command: Command, ctx: Context[Any], threads: Executor, around: Middleware | None
) -> Ending:
    """Raises whatever the handler does."""
    undo = handler.role == "compensation"
    try:
        arguments = [*_decode(handler, command, ctx), ctx]
    except InvalidInput as error:
        return _bad_input(error)
    call_next = (
        partial(handler.function, *arguments)
        if handler.is_async
        else partial(in_thread, ctx.executor or threads, handler.function, arguments)
    )
    work = partial(around, arguments[0], ctx, call_next) if around else call_next
    result = await django_orm.supervised(work, ctx.tx if isinstance(ctx, TxContext) else None)
    if isinstance(result, Failed | TryAgain):
        return _bad_result(f"The handler returned {type(result).__name__}. Raise it: only a batch returns one.", ctx)
    return _returned(handler, None if undo or command.event else result, ctx)


class Split(Exception):
    """Something went wrong in a batch, and it is not known for which command."""


async def call_batch(
    handler: Handler, commands: Sequence[Command], ctx: BatchContext[Any, Any], around: Middleware | None
) -> list[Ending]:
    """Raises whatever the handler does, or `Split`, unless what the transaction holds agrees with the endings."""
    try:
        inputs = [_decode(handler, command, item)[0] for command, item in zip(commands, ctx.items, strict=True)]
    except InvalidInput as error:
        return _alone(commands, partial(_bad_input, error))
    call_next = partial(handler.function, inputs, ctx)
    work = partial(around, inputs, ctx, call_next) if around else call_next
    results = list(await django_orm.supervised(work, ctx.tx))
    if len(results) != len(commands):
        raise ValueError(f"the batch handler returned {len(results)} results for {len(commands)} commands")
    endings = [
        interpret(handler, result, command)
        if isinstance(result, Failed | TryAgain)
        else _returned(handler, result, item)
        for result, command, item in zip(results, commands, ctx.items, strict=True)
    ]
    if any(ending.verdict is Verdict.BAD_RESULT for ending in endings):
        return _alone(commands, lambda: endings[0])
    return endings


def _alone(commands: Sequence[Command], ending: Callable[[], Ending]) -> list[Ending]:
    if len(commands) > 1:
        raise Split
    return [ending()]


def _decode(handler: Handler, command: Command, ctx: Context[Any]) -> list[Any]:
    """Only an action may refuse a value that has the right types. The others deal with what has been done."""
    step, checks = handler.step, Checks.TIMELESS if handler.role == "action" else Checks.TYPES
    values = [step.input.decode(command.input, command.input_meta, checks, ctx.provenance)]
    if handler.role == "compensation":
        values.append(step.result.decode(command.result, command.result_meta, checks, ctx.provenance))
    return values


def _bad_input(error: InvalidInput) -> Ending:
    return Ending(Verdict.BAD_INPUT, code="bad_input", message=describe(error))


def _bad_result(problem: str, ctx: Context[Any]) -> Ending:
    ctx.log.error("handler's result cannot be sent", problem=problem)
    return Ending(Verdict.BAD_RESULT, code="bad_result", message=problem)


def _returned(handler: Handler, result: object, ctx: Context[Any]) -> Ending:
    try:
        encoded = Encoded() if handler.role == "compensation" else handler.step.result.encode(result, ctx.provenance)
    except InvalidInput as error:
        return _bad_result(describe(error), ctx)
    return Ending(Verdict.DONE, encoded.data, events=ctx.emitted, result_meta=encoded.meta)


async def in_thread(threads: Executor | None, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    def run() -> Any:
        try:
            with django_orm.fresh_connections():
                return function(*arguments)
        except BaseException as error:  # A future cannot carry StopIteration, and changes some others.
            return Aborted(error)

    result = await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, run)
    if isinstance(result, Aborted):
        raise result.error
    # A plain decorator can hide an async handler, whose work has then not begun.
    return await result if inspect.isawaitable(result) else result
