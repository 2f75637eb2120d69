"""Calling users' code, and turning whatever it does into a value."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any

from sagaflow.core.context import Context
from sagaflow.core.errors import Failed, InvalidInput, TryAgain
from sagaflow.core.inbox import Ending, Verdict
from sagaflow.core.limits import clip, describe
from sagaflow.core.messages import Command
from sagaflow.core.participant import Handler, Participant


async def call(handler: Handler, command: Command, ctx: Context[Any], threads: Executor) -> Ending:
    """Raises only if its own task is cancelled."""
    step, undo = handler.step, handler.role == "compensation"
    try:
        arguments = [step.input.decode(command.input), *([step.result.decode(command.result)] if undo else ()), ctx]
    except InvalidInput as error:
        return Ending(Verdict.BAD_INPUT, code="bad_input", message=describe(error))
    try:
        if handler.is_async:
            result = await handler.function(*arguments)
        else:
            result = await _in_thread(threads, handler.function, arguments)
    except (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        return _interpret(handler, error, ctx)
    try:
        return Ending(Verdict.DONE, None if undo else step.result.encode(result))
    except InvalidInput as error:
        ctx.log.error("handler's result cannot be sent", problem=describe(error))
        return Ending(Verdict.BAD_RESULT, code="bad_result", message=describe(error))


async def _in_thread(threads: Executor, function: Callable[..., Any], arguments: list[Any]) -> Any:
    def run() -> Any:
        try:
            return function(*arguments)
        except StopIteration as error:
            raise RuntimeError("the handler raised StopIteration") from error  # A future cannot carry it.

    result = await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, run)
    # A plain decorator can hide an async handler, whose work has then not begun.
    return await result if inspect.isawaitable(result) else result


def _interpret(handler: Handler, error: BaseException, ctx: Context[Any]) -> Ending:
    if isinstance(error, Failed):
        verdict = Verdict.FAILED_FOR_CERTAIN if error.certain else Verdict.FAILED
        return Ending(verdict, code=clip(str(error.code)), message=describe(error, named=False))
    if isinstance(error, TryAgain):
        return Ending(Verdict.TRY_AGAIN, code="try_again", message=describe(error), after=error.after)
    if isinstance(error, handler.fails_on):
        return Ending(Verdict.FAILED, code=clip(type(error).__name__), message=describe(error, named=False))
    return raised(error, ctx)


def raised(error: BaseException, ctx: Context[Any]) -> Ending:
    ctx.log.warning("handler raised", exc_info=error)
    return Ending(Verdict.RAISED, code=clip(type(error).__name__), message=describe(error))


@asynccontextmanager
async def live(participant: Participant) -> AsyncIterator[Any]:
    """Enter a lifespan, which may be async or plain, and a context manager or a bare generator."""
    lifespan: Any = participant.lifespan
    if lifespan is None:
        yield None
        return
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    manager = lifespan()
    if isinstance(manager, AbstractAsyncContextManager):
        async with manager as state:
            yield state
    else:
        with manager as state:
            yield state
