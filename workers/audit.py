"""Checks what the runs claim against the services' own records, without reading any table of sagaflow's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from sagaflow import Run, Status, Step
from sagaflow.core.protocol.report import MAY_STAND, STANDS
from workers.contracts import book_pickup, charge, open_account, reserve, send_mail, ship
from workers.gateway import Gateway

Row: TypeAlias = tuple[Any, ...]


class Connection(Protocol):
    async def fetch(self, query: str, /) -> Iterable[Iterable[Any]]: ...


class Book(NamedTuple):
    """Where one step leaves its effect."""

    name: str
    step: Step[Any, Any]
    rows: Iterable[Iterable[Any]]
    """Each starts with a run's id."""
    expected: Callable[[Run[Any]], Row]
    """The rest of the one row that a run has while the step's effect stands."""


async def audit(connection: Connection, gateway: Gateway, runs: Iterable[Run[Any]]) -> list[str]:
    """One line for each discrepancy. `runs` are all the shop's orders and merchants. It does not cover top-ups."""
    by_id = {run.id: run for run in runs}
    problems = [problem for book in await _books(connection, gateway) for problem in _compare(book, by_id)]
    counts = await connection.fetch(
        """SELECT sku, received, available, (SELECT coalesce(sum(quantity), 0) FROM reservations WHERE sku = stock.sku)
        FROM stock ORDER BY sku"""
    )
    return problems + [
        f'stock: {received} of "{sku}" were received, but {available} are available and {reserved} reserved'
        for sku, received, available, reserved in counts
        if received != available + reserved
    ]


async def _books(connection: Connection, gateway: Gateway) -> list[Book]:
    statement = gateway.statement()
    balances: Counter[str] = Counter()
    for entry in statement:
        balances[entry.reference] += -entry.cents if entry.kind == "refund" else entry.cents
    return [
        Book(
            "reservations",
            reserve,
            await connection.fetch("SELECT run_id, sku, quantity FROM reservations"),
            lambda run: (run.input.sku, run.input.quantity),
        ),
        Book(
            "money",
            charge,
            [(id, cents) for id, cents in balances.items() if cents],
            lambda run: (run[reserve].cents,),
        ),
        Book(
            "parcels",
            ship,
            await connection.fetch("SELECT run_id, reservation, address, country FROM parcels"),
            lambda run: (run[reserve].id, run.input.address, run.input.country),
        ),
        Book(
            "accounts",
            open_account,
            [(entry.reference, "open") for entry in statement if entry.kind == "account"],
            lambda run: ("open",),
        ),
        Book(
            "pickups",
            book_pickup,
            await connection.fetch("SELECT run_id, address, country FROM pickups"),
            lambda run: (run.input.address, run.input.country),
        ),
        Book(
            "mail",
            send_mail,
            await connection.fetch("SELECT run_id, recipient FROM mail"),
            lambda run: (run.input.email,),
        ),
    ]


def _compare(book: Book, runs: dict[str, Run[Any]]) -> Iterator[str]:
    found: dict[str, list[Row]] = defaultdict(list)
    for id, *rest in book.rows:
        found[id].append(tuple(rest))
    for id in sorted(found.keys() - runs.keys()):
        yield f'{book.name}: found {found[id]} for "{id}", which is not among the runs'
    for id, run in runs.items():
        allowed = [[book.expected(run)] if stands else [] for stands in _may_stand(run, book.step)]
        if found[id] not in allowed:
            wanted = " or ".join(str(rows or "nothing") for rows in allowed)
            yield f'{book.name}: run "{id}" is {run.status}, so expected {wanted}, but found {found[id] or "nothing"}'


def _may_stand(run: Run[Any], step: Step[Any, Any]) -> list[bool]:
    """Whether the run claims that the step's effect stands. Both answers, where it admits that it does not know."""
    status = next((report.status for report in run.steps if report.name == step.name), None)
    # An end state is a promise about every step, so it is held to that, whatever the steps say.
    if status is None or (run.status is Status.COMPENSATED and not step.keep):
        return [False]
    if run.status is Status.COMPLETED:
        return [True]
    return [True, False] if status in MAY_STAND else [status in STANDS]
