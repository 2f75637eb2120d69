"""A copy of an app whose handlers can be watched, or replaced by stubs, while it runs."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from sagaflow.core.app import App
from sagaflow.core.participant import Handler, Participant, Role
from sagaflow.core.step import Step

Around: TypeAlias = Callable[[Handler, tuple[Any, ...]], Awaitable[Any]]


@dataclass
class Stub:
    action: Any
    compensation: Any

    async def answer(self, role: Role, arguments: tuple[Any, ...]) -> Any:
        if role == "reconcile":
            raise LookupError("a stub has no reconcile")
        answer = self.action if role == "action" else self.compensation
        if isinstance(answer, BaseException) or (isinstance(answer, type) and issubclass(answer, BaseException)):
            raise answer
        if callable(answer):
            answer = answer(*arguments)
        return await answer if inspect.isawaitable(answer) else answer


async def call_real(handler: Handler, arguments: tuple[Any, ...]) -> Any:
    if handler.is_async:
        return await handler.function(*arguments)
    result = await asyncio.to_thread(handler.function, *arguments)
    return await result if inspect.isawaitable(result) else result


def intercept(app: App, around: Around) -> tuple[App, set[str]]:
    """Return an app whose every handler goes through `around`, and the steps that only a stub can answer."""

    async def through(handler: Handler, *arguments: Any) -> Any:
        return await around(handler, arguments)

    copies = {
        name: Participant(name, lifespan=real.lifespan, setup=real.setup) for name, real in app.participants.items()
    }
    handlers = {key: handler for real in app.participants.values() for key, handler in real.handlers.items()}
    steps: dict[str, Step[Any, Any]] = {
        stage.step.contract: stage.step for saga in app.all_sagas() for stage in saga.stages.values()
    }
    foreign = {contract for contract in steps if (contract, "action") not in handlers}
    roles: tuple[Role, ...] = ("action", "compensation")
    for contract in sorted(foreign):
        handlers |= {(contract, role): Handler(steps[contract], role, print, True, False, ()) for role in roles}
    for key, handler in handlers.items():
        owner = copies.setdefault(handler.step.participant, Participant(handler.step.participant))
        owner.handlers[key] = replace(handler, function=partial(through, handler), is_async=True)
    return App(sagas=app.all_sagas(), participants=copies.values()), foreign
