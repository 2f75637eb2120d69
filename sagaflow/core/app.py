"""What one process runs, and the checks that need to see all of it."""

from collections.abc import Iterable
from typing import Any

from sagaflow.core.errors import DefinitionError
from sagaflow.core.participant import Participant
from sagaflow.core.saga import Saga


class App:
    """`sagaflow orchestrator` runs its sagas, and `sagaflow worker` its participants."""

    def __init__(self, *, sagas: Iterable[Saga[Any]] = (), participants: Iterable[Participant] = ()) -> None:
        self.sagas: dict[str, dict[int, Saga[Any]]] = {}
        self.participants: dict[str, Participant] = {}
        for saga in sagas:
            if not isinstance(saga, Saga):
                raise DefinitionError(f"App was given {saga!r} among its sagas. List only Saga objects.")
            if not saga.stages:
                raise DefinitionError(
                    f'Saga "{saga.name}" has no steps. Each .step() returns a new saga: keep the last one.'
                )
            if self.sagas.setdefault(saga.name, {}).setdefault(saga.version, saga) is not saga:
                raise DefinitionError(
                    f'App has two sagas named "{saga.name}" at version {saga.version}. '
                    "Rename one, or give it another version."
                )
        for participant in participants:
            if not isinstance(participant, Participant):
                raise DefinitionError(
                    f"App was given {participant!r} among its participants. List only Participant objects."
                )
            if self.participants.setdefault(participant.name, participant) is not participant:
                raise DefinitionError(
                    f'App has two participants named "{participant.name}". Put the handlers on one of them.'
                )

    def check(self) -> None:
        """Called when a process starts, because handlers may be registered after the app is made."""
        for participant in self.participants.values():
            for contract, role in participant.handlers:
                if (contract, "action") not in participant.handlers:
                    raise DefinitionError(
                        f'Participant "{participant.name}" has a {role} for step "{contract}" but no action. '
                        f"Add one with @{participant.name}.action."
                    )
            for step in participant.steps:
                if (step.contract, "compensation") in participant.handlers or step.keep or step.irreversible:
                    continue
                users = [saga for saga in self.all_sagas() if saga.uses(step.contract)]
                if not users or any(saga.may_compensate(step.contract) for saga in users):
                    raise DefinitionError(
                        f'Participant "{participant.name}": step "{step.contract}" has no compensation and no '
                        f"reason for having none. Add one with @{participant.name}.compensation, or declare "
                        'the Step with keep="why" or irreversible="why".'
                    )

    def all_sagas(self) -> list[Saga[Any]]:
        return [saga for versions in self.sagas.values() for saga in versions.values()]
