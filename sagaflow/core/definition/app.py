"""The App, which lists the sagas and participants that a process runs, and the checks that span several of them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias

from sagaflow.core.definition.checks import check_whole, compensable
from sagaflow.core.definition.event_names import EventNames
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Step
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import Origin

Middleware: TypeAlias = Callable[[Any, Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]
Definitions: TypeAlias = Mapping[str, Mapping[int, Saga[Any]]]
"""Sagas by name and version, as in `App.sagas`."""


def find_saga(definitions: Definitions, origin: Origin) -> Saga[Any] | None:
    """The definition of a run, if this process has it."""
    return definitions.get(origin.saga, {}).get(origin.version)


class App:
    """The sagas and participants that a process runs.

    `sagaflow orchestrator` runs the app's sagas and their child sagas, and `sagaflow worker` runs its participants.
    A worker's app needs to list only the choreographed sagas that its participants take part in.

    middleware: `async def around(cmd, ctx, call_next)` wraps every call of a handler. It must return `await
    call_next()`.
    """

    def __init__(
        self,
        *,
        sagas: Iterable[Saga[Any]] = (),
        participants: Iterable[Participant] = (),
        middleware: Middleware | None = None,
    ) -> None:
        if middleware is not None and not callable(middleware):
            raise DefinitionError("middleware is not a function. Write one `async def around(cmd, ctx, call_next)`.")
        for what, given in (("sagas", sagas), ("participants", participants)):
            if not isinstance(given, Iterable):
                raise DefinitionError(f"App was given {given!r} as its {what}. Give a list, as in {what}=[...].")
        self.middleware = middleware
        self.sagas: dict[str, dict[int, Saga[Any]]] = {}
        self.participants: dict[str, Participant] = {}
        for saga in sagas:
            self._add(saga)
        for participant in participants:
            if not isinstance(participant, Participant):
                raise DefinitionError(
                    f"App was given {participant!r} among its participants. List only Participant objects."
                )
            if self.participants.setdefault(participant.name, participant) is not participant:
                raise DefinitionError(
                    f'App has two participants named "{participant.name}". Put the handlers on one of them.'
                )

    def _add(self, saga: Saga[Any]) -> None:
        if not isinstance(saga, Saga):
            raise DefinitionError(f"App was given {saga!r} among its sagas. List only Saga objects.")
        check_whole(saga)
        known = self.sagas.setdefault(saga.name, {}).setdefault(saga.version, saga)
        if {**vars(known), "step_name": ""} != {**vars(saga), "step_name": ""}:
            raise DefinitionError(
                f'App has two sagas named "{saga.name}" at version {saga.version}. '
                "Rename one, or give it another version."
            )
        for stage in saga.stages.values():
            if isinstance(stage.source, Saga):
                self._add(stage.source)

    def check(self) -> None:
        """Check that each step has the handlers that it needs, and that each event's name has one meaning.

        This runs when a process starts, because handlers may be registered after the app is created.
        """
        self.event_names()
        for participant in self.participants.values():
            for (contract, role), handler in participant.handlers.items():
                # A step that has no result may have a compensation without an action, for use with `on_rollback`.
                alone = (
                    role == "compensation" and handler.step.result.model is None and not self._is_used_as_step(contract)
                )
                if (contract, "action") not in participant.handlers and not alone:
                    raise DefinitionError(
                        f'Participant "{participant.name}" has a {role} for step "{contract}" but no action. '
                        f"Add one with @{participant.name}.action."
                    )
            for step in participant.steps:
                if (step.contract, "compensation") not in participant.handlers and self._may_be_undone(step):
                    raise DefinitionError(
                        f'Participant "{participant.name}": step "{step.contract}" has no compensation and no '
                        f"reason for having none. Add one with @{participant.name}.compensation, or declare "
                        'the Step with keep="why" or irreversible="why".'
                    )

    def event_names(self) -> EventNames:
        owners = self.participants.values()
        codecs = [step.input for one in owners for step in one.steps if step.contract in one.subscriptions]
        codecs += [trigger.codec for saga in self.newest_sagas() for trigger in saga.triggers.values()]
        return EventNames(codec.model for codec in codecs if codec.model)

    def _is_used_as_step(self, contract: str) -> bool:
        return any(s.contract == contract and s.kind is Kind.STEP for saga in self.all_sagas() for s in saga.plan.steps)

    def _may_be_undone(self, step: Step[Any, Any]) -> bool:
        if step.keep or step.irreversible:
            return False
        return not self._is_used_as_step(step.contract) or any(
            step.contract in compensable(saga) for saga in self.all_sagas()
        )

    def all_sagas(self) -> list[Saga[Any]]:
        return [saga for versions in self.sagas.values() for saga in versions.values()]

    def newest_sagas(self) -> list[Saga[Any]]:
        return [versions[max(versions)] for versions in self.sagas.values()]
