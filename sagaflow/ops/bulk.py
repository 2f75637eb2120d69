"""Applies one action to every run that matches a filter."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from sagaflow.client.client import Client
from sagaflow.concurrency.tasks import at_most
from sagaflow.core.definition.run_view import Run
from sagaflow.core.protocol.errors import InvalidInput, NotFound, Refused
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.status import Cancel, Status
from sagaflow.ops.audit import audited
from sagaflow.ops.console import Console
from sagaflow.ops.runs import counted, load_each, moment
from sagaflow.store.runs import Filter, RunStore

MOST_RUNS = 1_000_000
AT_ONCE = 200


class Target(NamedTuple):
    id: str
    saga: str
    stop: int | None
    """The run's stop number when it was selected. The action is refused if the run has left that stop since."""


@dataclass
class Tally:
    audit: str = ""
    applied: int = 0
    refused: int = 0
    examples: list[str] = field(default_factory=list)
    """The error messages of the first few runs for which the action was refused."""

    def __str__(self) -> str:
        return f"{self.applied:,} applied, {self.refused:,} refused"


async def choose(store: RunStore, verb: Verb, wanted: Filter) -> list[Target]:
    """The matching runs that the action could apply to, oldest first."""
    only_stopped = verb in (Verb.RETRY, Verb.RESOLVE) and not wanted.status
    wanted = replace(wanted, live=True, status="stopped" if only_stopped else wanted.status)
    ids = await store.find(wanted, MOST_RUNS)
    return [
        Target(run.origin.id, run.origin.saga, run.head.stops if run.head.status is Status.STOPPED else None)
        async for run in load_each(store, ids[::-1])
        # Check the filter again, because a run may have changed between the search and the load.
        if wanted.status in (None, run.head.status) and wanted.reason in (None, run.head.reason)
    ]


def by_saga(targets: list[Target]) -> str:
    return ", ".join(f"{count:,} of {saga}" for saga, count in Counter(t.saga for t in targets).most_common())


async def apply(
    console: Console,
    client: Client,
    verb: Verb,
    wanted: Filter,
    targets: list[Target],
    *,
    by: str,
    why: str | None = None,
    advance: Callable[[], object] = lambda: None,
    **details: Any,
) -> Tally:
    """Apply the action to each target, and count the results.

    `details` are passed to `Handle.act`. The whole operation is aborted as soon as one request gets no answer from
    an orchestrator.
    """
    tally = Tally()
    what = f"{verb} {counted(len(targets), 'run')} with {describe_filter(wanted)}"
    async with audited(console, what, by, why, tally.__str__) as tally.audit:
        reason = f"{why or 'one of many'} (audit {tally.audit})"

        async def act(target: Target) -> None:
            try:
                stop = None if verb is Verb.SIGNAL else target.stop
                run: Run[Any] = await client.handle(target.saga, target.id).act(
                    verb, stop=stop, by=by, why=reason, **details
                )
                if verb is Verb.CANCEL and run.cancel is Cancel.REFUSED:
                    raise Refused(f'Run "{target.id}" is past the point where it can be cancelled.')
                tally.applied += 1
            except (Refused, InvalidInput, NotFound) as error:
                tally.refused += 1
                tally.examples = [*tally.examples, str(error)][:5]
            advance()

        await at_most(AT_ONCE, act, targets)
    return tally


def describe_filter(wanted: Filter) -> str:
    given = {name: value for name, value in asdict(wanted).items() if value}
    times = {name: f"{moment(given[name]):%Y-%m-%dT%H:%M:%SZ}" for name in given if name.startswith("started")}
    return ", ".join(f"{name}={value}" for name, value in (given | times).items()) or "any state"
