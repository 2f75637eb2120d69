"""Finding runs, by id or by filters, a page at a time."""

import math
from collections.abc import Mapping
from enum import StrEnum

from starlette.responses import Response

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.status import Reason, Status
from sagaflow.dashboard.visit import Visit
from sagaflow.ops.runs import load_each, summary
from sagaflow.settings import parse_age
from sagaflow.store.runs import Filter

PAGE = 50
FIELDS = ("saga", "status", "reason", "step", "labels", "older_than", "newer_than")
_YEAR_3000 = 32_503_680_000


async def page(visit: Visit) -> Response:
    query = visit.query
    if "id" in query:
        return visit.redirect("/run", id=query["id"])
    store, skip = (await visit.backend.console()).runs, int(number(query, "skip", 100_000) or 0)
    ids = (await store.find(read_filter(query), skip + PAGE + 1))[skip:]
    runs = [run async for run in load_each(store, ids[:PAGE])]
    given, older = filter_fields(query), None
    if len(ids) > PAGE and runs:
        # Several runs can have the same start time. The next page therefore includes the last start time on this
        # page, and skips the runs with that time that have already been shown.
        last = runs[-1].origin.started_at
        before, shown = math.nextafter(last, math.inf), sum(run.origin.started_at == last for run in runs)
        carried = skip if before == number(query, "started_before", _YEAR_3000) else 0
        older = visit.url("/runs", **given, started_before=before, skip=shown + carried)
    return visit.render(
        "runs",
        runs=[summary(run) for run in runs],
        given=given,
        older=older,
        is_first="started_before" not in query,
        statuses=list(Status),
        reasons=list(Reason),
    )


def filter_fields(query: Mapping[str, str]) -> dict[str, str]:
    return {name: query[name] for name in FIELDS if name in query}


def read_filter(query: Mapping[str, str]) -> Filter:
    return Filter(
        saga=query.get("saga"),
        status=choice(query, "status", Status),
        reason=choice(query, "reason", Reason),
        step=query.get("step"),
        labels=_labels(query["labels"]) if "labels" in query else None,
        started_before=number(query, "started_before", _YEAR_3000),
        older_than=_age(query, "older_than"),
        newer_than=_age(query, "newer_than"),
    )


def choice(fields: Mapping[str, str], name: str, words: type[StrEnum]) -> str | None:
    if (word := fields.get(name)) is not None and word not in list(words):
        raise InvalidInput(f"{word!r} is not a {name}. Choose from {', '.join(words)}.")
    return word


def number(fields: Mapping[str, str], name: str, most: int) -> float | None:
    if name not in fields:
        return None
    try:
        value = float(fields[name])
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise InvalidInput(f"{name} is {fields[name]!r}. Give a number from 0 to {most:,}.")
    return value


def _age(query: Mapping[str, str], name: str) -> float | None:
    return parse_age(query[name]) if name in query else None


def _labels(text: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in text.split(","):
        key, equals, value = pair.strip().partition("=")
        if not key or not equals or labels.setdefault(key, value) != value:
            raise InvalidInput(f"{text!r} is not a list of labels. Write it as in customer=c7, region=eu.")
    return labels
