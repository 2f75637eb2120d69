"""Every schedule of up to N faults, fewest first, so that the first violation found is a smallest one."""

import inspect
import re
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeAlias

from sagaflow.core.definition.app import App
from sagaflow.core.definition.run_view import Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Start
from sagaflow.core.values.intake import from_model
from sagaflow.testing.faults import Fault
from sagaflow.testing.trial import Trial
from sagaflow.testing.trial_together import TrialTogether
from sagaflow.testing.world import World

_Schedule: TypeAlias = dict[int, Fault]


@dataclass(frozen=True)
class Exploration:
    schedules: int
    """How many were tried."""
    complete: bool
    """Whether that was all of them."""
    faults: int

    def __str__(self) -> str:
        extent = "that is all of them" if self.complete else "that is not all of them"
        return f"No violation in {self.schedules:,} schedules of up to {_count(self.faults)}; {extent}."


class Violation(AssertionError):
    """Its text is the story. Pass its `replay` to `explore` to run that schedule alone."""

    def __init__(self, problem: str, story: list[str], schedule: _Schedule, schedules: int) -> None:
        self.problem = problem
        self.story = story
        self.faults = _faults(schedule)
        self.replay = " ".join(f"{point}:{fault}" for point, fault in schedule.items())
        self.schedules = schedules
        lines = [
            f"{problem}\n\nThis is schedule {schedules:,}, which has {_count(len(self.faults))}:\n",
            *story,
            f'\nTo replay it: await explore(..., replay="{self.replay}")',
        ]
        super().__init__("\n".join(lines))


async def explore(
    app: App,
    *inputs: Any,
    setup: Callable[[World], object] | None = None,
    invariant: Callable[[World, list[Run[Any]]], object] | None = None,
    faults: int = 2,
    freezes: bool = False,
    together: bool = False,
    limit: int = 50_000,
    replay: str | None = None,
    database_url: str | None = None,
) -> Exploration:
    """Run the app's real handlers through every schedule of up to `faults` faults. Raises `Violation`.

    inputs: one for each run: "run-1", "run-2" and so on. They run at once. Give `(saga, input)` where several sagas
        take the same model.
    setup: called before each schedule, on a new database and new lifespans, to put data, stubs and signals in place.
    invariant: called at rest, with the runs of the inputs. It reports a violation by raising, or by returning False.
        A run that waits for a signal with no time-out is at rest. `world.runs()` also has those that these started.
    freezes: also freeze workers until their lease is over, so that a handler has its effect very late.
    together: put the sagas and the participants in one process, as `sagaflow run` does.
    limit: the most schedules to try.
    replay: run only the schedule that a violation named.
    database_url: PostgreSQL in place of SQLite. It is not emptied between schedules, so `setup` must do that.
    """
    __tracebackhide__ = True
    if not inputs or faults < 0 or limit < 1:
        raise InvalidInput("explore needs at least one input, faults of 0 or more, and a limit of 1 or more.")
    starts, now = [_start(app, number, given) for number, given in enumerate(inputs, 1)], datetime.now(UTC)
    pending: Iterator[_Schedule] = iter([_parse(replay or "")])
    tried, complete = 0, replay is None
    for depth in range(faults + 1 if replay is None else 1):
        parents = []
        variants: deque[_Schedule] = deque()
        while (schedule := variants.popleft() if variants else next(pending, None)) is not None:
            last_tried = schedule
            if tried == limit:
                complete = False
                break
            tried += 1
            trial = (TrialTogether if together else Trial)(
                app, schedule, freezes=freezes, database_url=database_url, now=now
            )
            problem, cause = await _judge(trial, starts, setup, invariant)
            if len(trial.points) < max(schedule, default=0):
                raise InvalidInput(f"The schedule ended before point {max(schedule)}. The app is not as it was.")
            if problem:
                raise Violation(problem, list(trial.story.lines()), schedule, tried) from cause
            if replay is None:
                variants.extend(_extend([(schedule, trial.points)], resolves=True))
            if depth < faults:
                parents.append((schedule, trial.points))
        pending = _extend(parents, resolves=False)
    print(result := Exploration(tried, complete, faults if replay is None else len(_faults(last_tried))))
    return result


def _extend(parents: list[tuple[_Schedule, list[Sequence[Fault]]]], *, resolves: bool) -> Iterator[_Schedule]:
    """Yield each schedule with one more fault after its last, or with one more `resolve`."""
    for schedule, points in parents:
        last = max(schedule, default=0)
        for point, possible in enumerate(points[last:], last + 1):
            yield from ({**schedule, point: fault} for fault in possible if (fault is Fault.RESOLVE) == resolves)


async def _judge(
    trial: Trial,
    starts: list[Start],
    setup: Callable[[World], object] | None,
    invariant: Callable[[World, list[Run[Any]]], object] | None,
) -> tuple[str | None, Exception | None]:
    await trial._open()
    try:
        if setup:
            await _called(setup(trial))
        states = await trial.run(starts)
        for id, state in states.items():
            trial.story.tell(id, f"ends {state.head.status}")
        if problem := await trial.first_problem():
            return problem, None
        trial._roster.check_signals()
        runs = [trial._view(states[start.id]) for start in starts]
        try:
            if invariant and await _called(invariant(trial, runs)) is False:
                return "The invariant does not hold.", None
        except AssertionError as error:
            why = describe(error, named=False) or traceback.extract_tb(error.__traceback__)[-1].line
            return f"The invariant does not hold: {why}", error
        except Exception as error:
            return f"The invariant raised {describe(error)}", error
        return None, None
    finally:
        await trial._close()


async def _called(result: object) -> object:
    return await result if inspect.isawaitable(result) else result


def _start(app: App, number: int, given: Any) -> Start:
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], Saga):
        saga, input = given
        if saga not in app.all_sagas():
            raise InvalidInput(f"{saga!r} is not in the app. List it in App(sagas=[...]).")
    else:
        if len(fitting := [saga for saga in app.newest_sagas() if saga.input.model is type(given)]) != 1:
            raise InvalidInput(
                f"{len(fitting)} of the app's sagas take a {type(given).__name__}. Say which one: pass (saga, input)."
            )
        saga, input = fitting[0], given
    data, meta = from_model(saga.input.encode(input))
    start = Start(saga=saga.name, id=f"run-{number}", version=saga.version, input=data, input_meta=meta)
    if saga.plan.choreographed:
        start.choreographed, start.client = True, start.id
    return start


def _parse(replay: str) -> _Schedule:
    parts = [re.fullmatch(rf"([1-9]\d{{0,5}}):({'|'.join(Fault)})", word) for word in replay.split()]
    if not all(parts):
        raise InvalidInput(f'replay={replay!r} is not a schedule. Copy it from a violation, as in "3:lose 7:cancel".')
    return dict(sorted((int(part[1]), Fault(part[2])) for part in parts if part))


def _faults(schedule: _Schedule) -> list[str]:
    return [fault.value for fault in schedule.values() if fault is not Fault.RESOLVE]


def _count(faults: int) -> str:
    return "1 fault" if faults == 1 else f"{faults} faults"
