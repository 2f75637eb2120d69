"""Compares the saga versions that an app defines with the versions that unfinished runs use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sagaflow.core.definition.app import App
from sagaflow.core.protocol.plan import Kind


class Live(NamedTuple):
    """The number of unfinished runs that share a saga version and a list of steps, which `shape` identifies."""

    saga: str
    version: int
    shape: str
    runs: int


@dataclass
class MisfitRuns:
    """The runs whose stored data has the same problem with the app's models."""

    problem: str
    runs: int = 0
    examples: list[str] = field(default_factory=list)
    """The ids of a few."""


@dataclass
class Version:
    saga: str
    version: int
    runs: int
    state: Literal["current", "in_use", "unused", "changed", "missing", "mode_changed", "elsewhere"]
    """With "elsewhere", the saga is another app's, and this app only handles some of its steps."""
    misfits: list[MisfitRuns] = field(default_factory=list)

    @property
    def is_changed(self) -> bool:
        return self.state in ("changed", "mode_changed")

    @property
    def problems(self) -> list[str]:
        what, problems = f'Saga "{self.saga}", version {self.version}', []
        if self.state == "mode_changed":
            problems.append(
                f"{what}: it has orchestrated runs on record, and the app has only choreographed versions, so a "
                "repeated start would run again. Keep the orchestrated definition in the apps of the orchestrators and "
                "the first participant until those runs are pruned, and give the choreographed one a higher version=."
            )
        if self.state == "changed":
            problems.append(
                f"{what}: its steps have changed, and the old list of steps is still in use by {_runs(self.runs)}. "
                "Keep the old definition in the app, and give the new one a higher version=."
            )
        if self.state == "missing":
            problems.append(
                f"{what}: the app lacks it, and {_runs(self.runs)} cannot go on without it. "
                "Keep it in the app until they end."
            )
        for misfit in self.misfits:
            more = ["..."] if misfit.runs > len(misfit.examples) else []
            ids = ", ".join([*(f'"{id}"' for id in misfit.examples), *more])
            problems.append(
                f"{what}: the stored data of {_runs(misfit.runs)} ({ids}) would no longer fit. {misfit.problem} "
                "Keep the model able to read that data until those runs have ended."
            )
        return problems


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count:,} runs"


def compare(app: App, live: Iterable[Live], orchestrated: Iterable[tuple[str, int]] = ()) -> list[Version]:
    """Return an entry for each version that the app defines, or that a run of one of its sagas needs.

    `orchestrated` has the versions with orchestrated runs on record, of the sagas that are now choreographed.
    """
    steps = [step for saga in app.all_sagas() for step in saga.plan.steps]
    children = {(step.contract, step.version) for step in steps if step.kind is Kind.CHILD}
    found = {(saga.name, saga.version): Version(saga.name, saga.version, 0, "unused") for saga in app.all_sagas()}
    for key, version in found.items():
        if version.version == max(app.sagas[version.saga]):
            version.state = "current"
        elif key in children:
            version.state = "in_use"
    for name, number, shape, runs in live:
        if name not in app.sagas:
            continue
        version = found.setdefault((name, number), Version(name, number, 0, "missing"))
        if (saga := app.sagas[name].get(number)) and shape and shape != saga.plan.shape:
            version.runs, version.state = runs + version.runs * version.is_changed, "changed"
        elif not version.is_changed:
            version.runs += runs
            version.state = "in_use" if version.state == "unused" else version.state
    for name, number in orchestrated:
        listed = [saga.version for saga in app.sagas[name].values() if not saga.plan.choreographed]
        if not listed:
            found.setdefault((name, number), Version(name, number, 0, "missing")).state = "mode_changed"
        elif (version := found[name, max(listed)]).state == "unused":
            version.state = "in_use"
    return [found[key] for key in sorted(found)]
