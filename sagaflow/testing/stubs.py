"""A copy of an app whose handlers can be watched, or replaced by stubs, while it runs."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from sagaflow.core.definition.app import App
from sagaflow.core.definition.context import BatchContext
from sagaflow.core.definition.participant import Handler, HandlerRole, Participant
from sagaflow.core.definition.step import Step
from sagaflow.core.protocol.errors import Failed, TryAgain
from sagaflow.worker.handlers import in_thread

Around: TypeAlias = Callable[[Handler, tuple[Any, ...]], Awaitable[Any]]


@dataclass
class Stub:
    action: Any
    compensation: Any

    async def answer(self, role: HandlerRole, arguments: tuple[Any, ...]) -> Any:
        if role == "reconcile":
            raise LookupError("a stub has no reconcile")
        answer = self.action if role == "action" else self.compensation
        if isinstance(answer, BaseException) or (isinstance(answer, type) and issubclass(answer, BaseException)):
            raise answer
        if callable(answer):
            answer = answer(*arguments)
        return await answer if inspect.isawaitable(answer) else answer


async def call_real(handler: Handler, arguments: tuple[Any, ...]) -> Any:
    if handler.batch:  # Commands come one at a time here, so each is a batch of one.
        command, ctx = arguments
        (result,) = await handler.function([command], BatchContext(ctx.tx, ctx.state, ctx.log, [ctx]))
        if isinstance(result, Failed | TryAgain):
            raise result
        return result
    if handler.is_async:
        return await handler.function(*arguments)
    return await in_thread(arguments[-1].executor, handler.function, arguments)


def intercept(app: App, around: Around) -> tuple[App, set[str]]:
    """Return an app whose every handler goes through `around`, and the steps that only a stub can answer."""

    async def through(handler: Handler, *arguments: Any) -> Any:
        return await around(handler, arguments)

    copies = {
        name: Participant(name, lifespan=real.lifespan, setup=real.setup, db=copy.copy(real.db))
        for name, real in app.participants.items()
    }
    handlers = {key: handler for real in app.participants.values() for key, handler in real.handlers.items()}
    sources = [stage.source for saga in app.all_sagas() for stage in saga.stages.values()]
    steps: dict[str, Step[Any, Any]] = {step.contract: step for step in sources if isinstance(step, Step)}
    foreign = steps.keys() - {contract for contract, _ in handlers}
    for name, real in app.participants.items():
        copies[name].subscriptions = real.subscriptions
    roles: tuple[HandlerRole, ...] = ("action", "compensation")
    for contract in sorted(foreign):
        handlers |= {(contract, role): Handler(steps[contract], role, print, True, False, ()) for role in roles}
    for key, handler in handlers.items():
        owner = copies.setdefault(handler.step.participant, Participant(handler.step.participant))
        owner.handlers[key] = replace(handler, function=partial(through, handler), is_async=True, batch=None)
    return App(sagas=app.all_sagas(), participants=copies.values(), middleware=app.middleware), foreign
