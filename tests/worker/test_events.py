"""Events: published with their handler's outcome, and handled once by each subscriber."""

import pytest
from pydantic import BaseModel

from sagaflow import Failed, Participant, RunCompensated, RunCompleted, RunStopped
from sagaflow.core.inbox import leases
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Event
from sagaflow.transport.topology import Topology
from tests.faults.test_recovery import Trap
from tests.site import FAST, A, B, Order, Shop, always, blank, raises, saga, until

pytestmark = [pytest.mark.embedded_too, pytest.mark.both_modes]


class Paid(BaseModel):
    n: int


def listener(name, *kinds, hook=None):
    service, heard = Participant(name), []
    for kind in kinds:

        @service.on(kind, retry=FAST)
        async def hear(event, ctx):
            if hook:
                hook(event, ctx)
            heard.append((event, ctx))

    return service, heard


@pytest.mark.parametrize("transactional", [True, False])
async def test_event_reaches_each_subscriber_if_and_only_if_its_outcome_commits(site, transactional):
    shop, order = Shop(transactional=transactional), saga(steps=[A, B])
    errors = {"a": [OSError()], "b": [Failed()]}

    def emit(cmd, ctx):
        ctx.emit(Paid(n=ctx.attempt))
        if left := errors[ctx.step[-1]]:
            raise left.pop()

    shop.on.update(a=emit, b=emit)
    (mail, mailed), (books, booked) = listener("mail", Paid, RunCompensated), listener("books", Paid)
    await site.run(order, shop, mail, books)
    await site.finish(order, id="o-1")
    await until(lambda: len(mailed) == 2 and booked)
    ((event, ctx),) = booked
    assert (event, ctx.correlation_id, ctx.causation_id) == (Paid(n=2), "o-1", shop.keys_of("a")[-1])
    assert {type(event) for event, _ in mailed} == {Paid, RunCompensated}


async def test_endings_and_stops_are_events(site):
    shop, order = Shop(), saga(on_failure="stop")
    shop.on["b"] = raises(Failed("no quota", code="quota"))
    pager, heard = listener("pager", RunStopped, RunCompleted)
    await site.run(order, shop, pager)
    handle = await site.client.start(order, Order(), labels={"team": "a"})
    await handle.act("retry", stop=(await handle.wait(20)).stops)
    await until(lambda: len(heard) == 2)
    stopped, completed = sorted((event for event, _ in heard), key=lambda event: isinstance(event, RunCompleted))
    assert (stopped.run_id, stopped.reason, stopped.failure.code, stopped.labels) == (
        handle.id,
        "failed",
        "quota",
        {"team": "a"},
    )
    assert (completed.saga, completed.failure) == ("order", None)


@pytest.mark.servers_only
async def test_repeated_event_starts_one_run_and_is_handled_once(site):
    shop, (books, booked) = Shop(), listener("books", Paid)
    first = saga("first", [A])
    second = blank("second").starts_on(Paid, lambda paid: Order(n=paid.n), when=lambda paid: paid.n > 0).step(B)
    correlations = []
    shop.on.update(
        a=lambda cmd, ctx: ctx.emit(Paid(n=cmd.n)), b=lambda cmd, ctx: correlations.append(ctx.correlation_id)
    )
    process = await site.run(first, second, shop, books)
    spy = site.topology.subscription("spy", "Paid")
    await process.environment.transport.declare(spy)
    await site.finish(first, Order(n=1), id="one")
    (copy,) = await site.take(spy)
    for _ in range(5):
        await site.publish(spy, copy.body)
    await site.finish(first, Order(n=0), id="unwanted")
    await site.finish(first, Order(n=2), id="two")
    await until(lambda: "two" in correlations and len(booked) >= 3)
    assert (sorted(correlations), sorted(event.n for event, _ in booked)) == (["one", "two"], [0, 1, 2])


@pytest.mark.servers_only
async def test_event_that_cannot_be_handled_is_a_dead_letter_that_can_be_replayed(site):
    shop, order = Shop(), saga(steps=[A])
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=1))
    hooks = [always(OSError("ledger is down"))]
    books, booked = listener("books", Paid, hook=lambda event, ctx: hooks and hooks[0](event, ctx))
    await site.run(order, shop, books)
    await site.finish(order)
    (letter,) = await site.take(site.topology.dead)
    assert (
        "books.on-Paid" in letter.headers["sagaflow-reason"] and "ledger is down" in letter.headers["sagaflow-reason"]
    )
    hooks.clear()
    await site.publish(site.topology.route(wire.decode(letter.body)[0]), letter.body)
    assert [event for event, _ in await until(lambda: booked)] == [Paid(n=1)]


@pytest.mark.servers_only
@pytest.mark.parametrize("transactional", [True, False])
@pytest.mark.parametrize("parked_first", [True, False])
async def test_event_is_published_though_its_worker_is_killed_between_commit_and_publish(
    site, transactional, parked_first, monkeypatch
):
    monkeypatch.setattr(leases, "LEASE", 1.0)
    shop, order, (books, booked) = Shop(transactional=transactional), saga(steps=[A]), listener("books", Paid)
    shop.on["a"] = lambda cmd, ctx: 1 / 0 if parked_first and ctx.attempt == 1 else ctx.emit(Paid(n=1))
    trap = Trap("transport", "publish", lambda route, body: route.key == "Paid")
    await site.run(order, books)
    doomed = await site.run(order, shop, orchestrates=False, prepare=trap)
    handle = await site.client.start(order, Order())
    await trap.sprung.wait()
    assert (await handle.wait(20)).status == "completed"  # So no orchestrator will ask again.
    await doomed.kill()
    assert booked == []
    await site.run(order, shop, orchestrates=False)
    assert ([event for event, _ in await until(lambda: booked)], len(shop.done)) == ([Paid(n=1)], 1)


async def test_subscriber_that_is_down_gets_its_events_when_it_returns(site):
    shop, order, (books, booked) = Shop(), saga(steps=[A]), listener("books", Paid)
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=cmd.n))
    await (await site.run(books)).stop()
    process = await site.run(order, shop)
    for n in range(5):
        await site.finish(order, Order(n=n))
    await process.stop()
    assert booked == []
    await site.run(books)
    await until(lambda: len(booked) == 5)
    assert sorted(event.n for event, _ in booked) == [0, 1, 2, 3, 4]


async def test_event_starts_a_run_under_its_own_id_and_a_choreography_needs_no_orchestrator_for_it(site, mode):
    shop, (pager, heard) = Shop(), listener("pager", RunCompleted)
    first = saga("first", [A])
    second = blank("second").starts_on(Paid, lambda paid: Order(n=paid.n), id=lambda paid: f"paid-{paid.n}").step(B)
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=7))
    await site.run(first, second, shop, pager, orchestrates=mode == "orchestrated")
    await site.finish(first, id="o-1")
    await until(lambda: len(heard) == 2)
    assert {(event.run_id, ctx.correlation_id) for event, ctx in heard} == {("o-1", "o-1"), ("paid-7", "o-1")}
    assert shop.done == [("o-1", "a"), ("paid-7", "b")]


@pytest.mark.servers_only
@pytest.mark.orchestrated_only
@pytest.mark.parametrize("transactional", [True, False])
async def test_two_namespaces_in_one_database_each_handle_an_event_that_has_the_same_id(site, transactional):
    class Foreign(BaseModel):
        to: str

    mailer, heard = Participant("mailer"), []

    @mailer.on(Foreign, transactional=transactional)
    async def note(event, ctx):
        heard.append(event.to)

    for namespace in (site.settings.namespace, f"{site.settings.namespace}-other"):
        await site.run(mailer, settings=site.settings.model_copy(update={"namespace": namespace}))
        event = Event(name="Foreign", id="evt-1", at=2e9, correlation_id="c", data={"to": namespace})
        await site.publish(Topology(namespace).events("Foreign"), wire.encode(event))
        await until(
            lambda namespace=namespace: site.sql("SELECT 1 FROM sagaflow.inbox WHERE namespace = $1", namespace)
        )
    await until(lambda: len(heard) == 2)
    assert heard == [site.settings.namespace, f"{site.settings.namespace}-other"]
