"""Calling users' code, and turning whatever it does into a value."""

import asyncio
import contextvars
import inspect
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from sagaflow.core.definition.app import Middleware
from sagaflow.core.definition.context import BatchContext, Context
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Ending, Verdict
from sagaflow.core.protocol.errors import Failed, InvalidInput, TryAgain
from sagaflow.core.protocol.limits import clip, describe
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.secrets import scrub
from sagaflow.core.values.readers import Checks

_FAULTS = (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup)


async def call(
    handler: Handler, command: Command, ctx: Context[Any], threads: Executor, around: Middleware | None
) -> Ending:
    """Raises only if its own task is cancelled."""
    undo = handler.role == "compensation"
    try:
        arguments = [*_decode(handler, command, ctx), ctx]
    except InvalidInput as error:
        return _bad_input(error)
    call_next = (
        partial(handler.function, *arguments)
        if handler.is_async
        else partial(_in_thread, threads, handler.function, arguments)
    )
    try:
        result = await (around(arguments[0], ctx, call_next) if around else call_next())
    except _FAULTS as error:
        return _interpret(handler, _unless_ours(error), command, ctx)
    if isinstance(result, Failed | TryAgain):
        return _bad_result(f"The handler returned {type(result).__name__}. Raise it: only a batch returns one.", ctx)
    return _returned(handler, None if undo or command.event else result, ctx)


class Split(Exception):
    """Something went wrong in a batch, and it is not known for which command."""


async def call_batch(
    handler: Handler, commands: Sequence[Command], ctx: BatchContext[Any, Any], around: Middleware | None
) -> list[Ending]:
    """Raises `Split` unless what the transaction holds agrees with the endings."""
    try:
        inputs = [_decode(handler, command, item)[0] for command, item in zip(commands, ctx.items, strict=True)]
    except InvalidInput as error:
        return _alone(commands, partial(_bad_input, error))
    try:
        call_next = partial(handler.function, inputs, ctx)
        results = list(await (around(inputs, ctx, call_next) if around else call_next()))
        if len(results) != len(commands):
            raise ValueError(f"the batch handler returned {len(results)} results for {len(commands)} commands")
    except _FAULTS as error:
        fault = _unless_ours(error)
        return _alone(commands, lambda: _interpret(handler, fault, commands[0], ctx.items[0]))
    endings = [
        _interpret(handler, result, command, item)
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


def _unless_ours(error: BaseException) -> BaseException:
    """A handler may leak the cancellation of some other task. Only that of our own must go on its way."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
        raise error
    return error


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


async def _in_thread(threads: Executor, function: Callable[..., Any], arguments: list[Any]) -> Any:
    def run() -> Any:
        try:
            return function(*arguments)
        except StopIteration as error:
            raise RuntimeError("the handler raised StopIteration") from error  # A future cannot carry it.

    result = await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, run)
    # A plain decorator can hide an async handler, whose work has then not begun.
    return await result if inspect.isawaitable(result) else result


def _interpret(handler: Handler, error: BaseException, command: Command, ctx: Context[Any]) -> Ending:
    names = handler.step.input.secrets | handler.step.result.secrets
    hide = partial(scrub, data=[command.input, command.result], names=names) if names else None
    ending = _classify(handler, error) or raised(error, ctx, hide)
    if hide and ending.message:
        ending.message = clip(hide(ending.message))
    return ending


def _classify(handler: Handler, error: BaseException) -> Ending | None:
    if isinstance(error, Failed):
        verdict = Verdict.FAILED_FOR_CERTAIN if error.certain else Verdict.FAILED
        return Ending(verdict, code=clip(str(error.code)), message=describe(error, named=False))
    if isinstance(error, TryAgain):
        return Ending(Verdict.TRY_AGAIN, code="try_again", message=describe(error), after=error.after)
    if isinstance(error, handler.fails_on):
        return Ending(Verdict.FAILED, code=clip(type(error).__name__), message=describe(error, named=False))
    return None


def raised(error: BaseException, ctx: Context[Any], hide: Callable[[str], str] | None = None) -> Ending:
    if hide:
        ctx.log.warning("handler raised", exception=hide("".join(traceback.format_exception(error))))
    else:
        ctx.log.warning("handler raised", exc_info=error)
    return Ending(Verdict.RAISED, code=clip(type(error).__name__), message=describe(error))
