"""Which subscribers an event reaches: classes that share a name, subclasses, and the events of runs."""

from typing import ClassVar, Generic, TypeVar

import pytest
from pydantic import BaseModel, create_model

from sagaflow import App, DefinitionError, Participant, Retry, RunCompleted, Saga, Step
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.messages import Event
from sagaflow.testing import Harness, explore
from tests.site import A, Shop, saga, until
from tests.worker.test_events import listener

T = TypeVar("T")
WORK = Step("source.work", int, keep="it only emits")
EMIT = Saga("emit", int, retry=Retry(attempts=1)).step(WORK)


class Shipped(BaseModel):
    n: int = 0


class Express(Shipped):
    hours: int = 24


class Overnight(Express):
    pass


class Wrapped(BaseModel, Generic[T]):
    item: T


def declared(module, name="Cancelled", base=BaseModel, event_name=None):
    model = create_model(name, __module__=module, __base__=base, **({"n": (int, 0)} if base is BaseModel else {}))
    if event_name:
        model.event_name = event_name
    return model


def triggered_by(kind, name="follow"):
    return Saga(name, str).starts_on(kind, lambda event: kind.__name__).sleep(0.01)


def app_that_emits(events, *parts):
    source = Participant("source")

    @source.action(WORK, transactional=True)
    async def work(n, ctx):
        for event in events:
            ctx.emit(event)

    sagas = [part for part in parts if isinstance(part, Saga)]
    return App(sagas=[EMIT, *sagas], participants=[source, *(part for part in parts if part not in sagas)])


async def emit(events, *parts):
    async with Harness(app_that_emits(events, *parts)) as h:
        run = await (await h.start(EMIT, 1)).wait()
        await h.advance(60)
        return h, run, [one for one in await h.runs() if one.id != run.id]


def kinds(heard):
    return [type(event) for event, _ in heard]


@pytest.mark.parametrize("as_subclass", [False, True])
@pytest.mark.parametrize("by_trigger", [False, True])
async def test_event_that_would_reach_a_subscriber_of_its_namesake_is_refused(by_trigger, as_subclass):
    invoice, account = declared("invoices"), declared("accounts")
    service, heard = listener("accounts", account)
    event = declared("invoices", "Voided", invoice)() if as_subclass else invoice()
    h, run, others = await emit([event], triggered_by(account) if by_trigger else service)
    assert (run.status, heard, others) == ("stopped", [], [])
    for phrase in ("invoices.Cancelled", "accounts.Cancelled", "event_name: ClassVar[str]"):
        assert phrase in str(h.calls[0].error)


def test_app_whose_subscribers_mean_two_things_by_one_name_is_refused():
    invoice, account = declared("invoices"), declared("accounts")
    for other in (listener("accounts", account)[0], triggered_by(account)):
        with pytest.raises(DefinitionError, match='both named "Cancelled"'):
            app_that_emits([], listener("invoices", invoice)[0], other).check()


@pytest.mark.parametrize("names", [("Cancelled", "Cancelled"), (None, "Cancelled"), ("Cancelled", None)])
async def test_event_name_says_that_two_classes_are_one_event(names):
    ours, theirs = declared("ours", event_name=names[0]), declared("theirs", event_name=names[1])
    service, heard = listener("mail", theirs)
    await emit([ours(n=7)], service, listener("books", ours)[0])
    assert [event for event, _ in heard] == [theirs(n=7)]


async def test_subclasses_that_keep_the_name_of_their_base_are_one_event():
    old, new = declared("old", "Shipped", Shipped), declared("new", "Shipped", Shipped)
    service, heard = listener("mail", old)
    await emit([new()], service)
    assert kinds(heard) == [old]


async def test_harness_does_not_list_an_event_under_its_namesake():
    invoice, account = declared("invoices"), declared("accounts")
    h, _, _ = await emit([invoice()])
    assert (h.events(invoice), h.events(account)) == ([invoice()], [])


async def test_subclass_reaches_each_participant_and_saga_once_as_the_nearest_class_that_it_takes():
    (base, as_base), (both, as_either) = listener("base", Shipped), listener("both", Shipped, Express)
    follow = triggered_by(Shipped).starts_on(Express, lambda event: f"{event.hours} h")
    h, _, runs = await emit([Overnight(n=1, hours=8), Shipped(n=2)], base, both, follow, triggered_by(Shipped, "any"))
    assert [event for event, _ in as_base] == h.events(Shipped) == [Shipped(n=1), Shipped(n=2)]
    assert [event for event, _ in as_either] == [Express(n=1, hours=8), Shipped(n=2)]
    assert sorted(run.input for run in runs) == ["8 h", "Shipped", "Shipped", "Shipped"] and not h.dead_letters


async def test_subscriber_or_saga_that_emits_a_subclass_of_its_own_trigger_is_not_set_off_again():
    def upgrade(event, ctx):
        if len(upgraded) < 5:
            ctx.emit(Express())

    (service, upgraded), (mail, mailed) = listener("upgrader", Shipped, hook=upgrade), listener("mail", Express)
    await emit([Shipped()], service, mail)
    assert (kinds(upgraded), kinds(mailed)) == ([Shipped], [Express])

    events = [Express()]
    again = Saga("again", int).starts_on(Shipped, lambda event: 1, when=lambda event: len(h.calls) < 5).step(WORK)
    async with Harness(app_that_emits(events, again)) as h:
        await h.start(EMIT, 1)
        await h.advance(60)
        assert len(await h.runs(again)) == 1


async def test_base_classes_do_not_change_event_ids_or_count_towards_the_limit():
    service, heard = listener("mail", Shipped)
    h, _, _ = await emit([Overnight(n=n) for n in range(100)], service)
    key = h.calls[0].key
    assert {event.n: ctx.event_id for event, ctx in heard} == {n: idempotency_key(key, n) for n in range(100)}


async def test_subclass_of_a_class_with_an_event_name_keeps_its_own_name_and_reaches_both():
    base = declared("shop", "Paid", event_name="order.paid")
    by_card = declared("shop", "PaidByCard", base)
    (mail, mailed), (fraud, checked) = listener("mail", base), listener("fraud", by_card)
    await emit([by_card(), base()], mail, fraud)
    assert (kinds(mailed), kinds(checked)) == ([base, base], [by_card])


async def test_base_whose_event_name_is_none_is_not_an_event():
    class Model(BaseModel):
        event_name: ClassVar[str | None] = None

    service, heard = listener("mail", declared("theirs", "Model"))
    _, run, _ = await emit([declared("ours", "Paid", Model)()], service)
    assert (run.status, heard) == ("completed", [])


async def test_generic_event_needs_a_named_subclass_which_reaches_subscribers_of_the_generic_class():
    class Count(Wrapped[int]):
        pass

    with pytest.raises(DefinitionError, match=r"class MyEvent\(Wrapped\[int\]\)"):
        listener("mail", Wrapped[int])
    service, heard = listener("mail", Wrapped)
    await emit([Count(item=3)], service)
    assert [event.item for event, _ in heard] == [3]


@pytest.mark.parametrize(
    "kind",
    [
        declared("jobs", "RunCompleted"),
        declared("jobs", "RunCompleted", declared("jobs", "Job", event_name="job")),
        declared("jobs", "JobDone", RunCompleted),
    ],
)
async def test_class_that_could_be_taken_for_an_event_of_runs_is_refused(kind):
    for use in (lambda: listener("mail", kind), lambda: triggered_by(kind)):
        with pytest.raises(DefinitionError, match='event_name: ClassVar.str. = "RunCompleted"'):
            use()
    service, heard = listener("pager", RunCompleted)
    _, run, _ = await emit([kind(saga="made", run_id="up", version=1, labels={})], service)
    assert (run.status, heard) == ("stopped", [])


async def test_event_name_makes_a_subclass_of_a_run_event_that_event_or_another():
    typed = declared("jobs", "Done", RunCompleted, event_name="RunCompleted")
    own = declared("jobs", "Done", RunCompleted, event_name="JobDone")
    (pager, paged), (jobs, done) = listener("pager", typed), listener("jobs", own)
    await emit([own(saga="job", run_id="1", version=1, labels={})], pager, jobs)
    assert ([event.saga for event, _ in paged], [event.saga for event, _ in done]) == (["emit"], ["job"])


def test_every_model_cannot_be_subscribed_to():
    with pytest.raises(DefinitionError, match="not a kind of event"):
        listener("mail", BaseModel)


async def test_explorer_finds_no_fault_with_subscribers_of_a_base_and_its_subclass():
    app = app_that_emits([Overnight()], listener("both", Shipped, Express)[0], listener("base", Shipped)[0])
    await explore(app, (EMIT, 1), faults=1)


async def test_other_process_hears_a_subclass_and_warns_once_of_a_class_that_only_shares_a_name(site, caplog):
    shop, order = Shop(), saga(steps=[A])
    theirs, ours = declared("invoices"), declared("accounts")
    shop.on["a"] = lambda cmd, ctx: [ctx.emit(event) for event in (Overnight(), theirs(), theirs())] and None
    (mail, mailed), (accounts, cancelled) = listener("mail", Shipped), listener("accounts", ours)
    await site.run(mail, accounts)
    await site.run(order, shop)
    await site.finish(order)
    foreign = Event(name="Cancelled", id="1", at=2e9, correlation_id="1", data={"n": 1})
    await site.publish(site.topology.events("Cancelled"), wire.encode(foreign))
    await until(lambda: mailed and len(cancelled) == 3)
    (warning,) = [line for line in caplog.messages if "event_name" in line]
    assert "invoices.Cancelled" in warning and "accounts.Cancelled" in warning


@pytest.mark.embedded_too
async def test_event_that_waited_for_the_base_is_not_lost_when_the_subscriber_adds_the_subclass(site):
    shop, order = Shop(), saga(steps=[A])
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Express(hours=8))
    await (await site.run(listener("mail", Shipped)[0])).stop()
    emitter = await site.run(order, shop)
    await site.finish(order)
    await emitter.stop()
    mail, mailed = listener("mail", Shipped, Express)
    await site.run(mail)
    assert [event for event, _ in await until(lambda: mailed)] == [Express(hours=8)]
