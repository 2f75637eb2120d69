"""Processes whose models differ, and `check` and `doctor` before a model changes."""

from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import AliasChoices, Field, FutureDatetime, create_model

from sagaflow import App, Failed, Participant, Saga, Signal, Step
from sagaflow.ops.console import open_console
from sagaflow.ops.deploy_check import check_deploy
from sagaflow.ops.doctor import examine
from tests.site import A, B, C, Shop, always, blank, saga, until


@pytest.mark.embedded_too
async def test_discount_reaches_the_worker_through_an_orchestrator_that_does_not_know_it(site):
    def define(**fields):
        charge = Step("bank.charge", create_model("Order", cents=(int, ...), **fields), int, irreversible="final")
        return charge, Saga("pay", charge.input.model).pivot(charge)

    (_, old), (charge, new), bank = define(), define(discount=(int, 0)), Participant("bank")
    bank.action(charge)(lambda order, ctx: order.cents - order.discount)
    await site.run(old, bank)
    assert (await site.finish(new, charge.input.model(cents=1000, discount=300)))[charge] == 700


@pytest.mark.both_modes
async def test_compensations_learn_what_began_the_rollback(site):
    shop, reasons = Shop(), []
    shop.on["c"] = always(Failed("over the limit", code="credit"))
    shop.on["a"] = lambda cmd, ctx: reasons.append(hasattr(ctx, "failure"))
    shop.on["-a"] = shop.on["-b"] = lambda cmd, ctx: reasons.append(ctx.failure)
    await site.run(order := saga(), shop)
    run = await site.finish(order)
    assert reasons == [False, run.failure, run.failure]
    assert (run.failure.step, run.failure.code, run.failure.message) == ("shop.c", "credit", "over the limit")


async def test_compensation_in_a_child_learns_why_its_parent_rolls_back(site):
    shop, reasons, go = Shop(), [], Signal("go")
    shop.on["-a"] = shop.on["-b"] = lambda cmd, ctx: reasons.append((ctx.failure.code, ctx.failure.message))
    done, waiting = saga("done", [A]), blank("waiting").step(B).wait(go)
    await site.run(parent := blank().step(done).step(waiting).step(C), shop)
    handle = await site.client.start(parent, {})
    await until(lambda: "b" in shop.calls)
    await handle.cancel("the customer rang")
    assert (await handle.wait(20)).status == "compensated"
    assert reasons == [("cancelled", "the customer rang")] * 2


def release(*, order=None, line=None, hold=None, with_sagas=True):
    """An app whose runs hold each line in a child, and then wait. The arguments replace the fields of its models."""
    line = create_model("Line", **(line or {"sku": (str, ...)}))
    hold = create_model("Hold", **(hold or {"ref": (str, "r1")}))
    order = create_model("Order", lines=(list[line], ...), **(order or {"amount": (int, 0)}))
    reserve, stock = Step("stock.reserve", line, hold), Participant("stock")
    stock.action(reserve)(lambda cmd, ctx: hold(ref="r2"))
    stock.compensation(reserve)(lambda cmd, result, ctx: None)
    child = Saga("hold", line).step(reserve)
    parent = Saga("order", order).each(child, lambda run: run.input.lines).wait(Signal("paid"))
    return App(sagas=[parent] if with_sagas else [], participants=[stock])


SKU = {"sku": (str, ...)}
CHANGES = [
    ({}, []),
    ({"order": {"amount": (int, 0), "note": (str, "")}}, []),
    ({"order": {"cents": (int, Field(validation_alias=AliasChoices("cents", "amount")))}}, []),
    ({"order": {"cents": (int, ...)}}, [("order", 2, 'saga "order" does not fit Order: cents: Field required')]),
    ({"order": {"cents": (int, 0)}}, [("order", 2, 'the field "amount", which Order would ignore')]),
    ({"order": {"amount": (int, Field(le=10))}}, [("order", 1, "amount: Input should be less than or equal to 10")]),
    ({"hold": {"ref": (int, ...)}}, [("hold", 4, 'result of step "stock.reserve" does not fit Hold: ref: Input')]),
    ({"line": SKU | {"key": (UUID, Field(default_factory=uuid4))}}, [("hold", 4, '"key", whose default is different')]),
    ({"line": SKU | {"qty": (int, ...)}}, [("hold", 4, "qty: Field required"), ("order", 2, "lines.*.qty: Field")]),
    ({"line": {"code": (str, ...)}, "with_sagas": False}, [("hold", 4, "code: Field required")]),
]


@pytest.mark.embedded_too
async def test_check_and_doctor_name_the_runs_and_fields_that_a_new_model_would_not_fit(site):
    (stock,), order = (app := release()).participants.values(), app.sagas["order"][1]
    await site.run(order, stock)
    for id, amount in (("small", 5), ("large", 50), ("over", 500)):
        handle = await site.client.start(order, {"amount": amount, "lines": [{"sku": "a"}, {"sku": "b"}]}, id=id)
        await until(lambda handle=handle: is_waiting(handle))
    await handle.signal("paid")

    async with open_console(site.settings) as console:
        for change, expected in CHANGES:
            versions = await check_deploy(console.runs, release(**change))
            found = [(version.saga, one.runs, one.problem) for version in versions for one in version.misfits]
            assert [one[:2] for one in found] == [one[:2] for one in expected], change
            assert all(ours[2] in theirs[2] for ours, theirs in zip(expected, found, strict=True)), found

    renamed = release(order={"cents": (int, ...)})
    (fault,) = [finding.text async for finding in examine(site.settings, renamed) if not finding.ok]
    assert '2 runs ("large", "small")' in fault and "cents: Field required" in fault


async def is_waiting(handle):
    return (await handle.status()).steps[-1].status == "waiting"


async def test_run_wakes_at_a_future_datetime_and_check_does_not_mind_that_it_has_passed(site):
    booking, shop = create_model("Booking", at=(FutureDatetime, ...)), Participant("shop")
    ship = Step("shop.ship", booking, booking, keep="harmless")
    shop.action(ship)(lambda cmd, ctx: cmd)
    later = Saga("later", booking).sleep(lambda run: run.input.at).step(ship).wait(Signal("arrived"))
    await site.run(later, shop)
    handle = await site.client.start(later, value := booking(at=datetime.now(UTC) + timedelta(seconds=0.3)))
    await until(lambda: is_waiting(handle))
    assert (await handle.status())[ship] == value
    async with open_console(site.settings) as console:
        assert [version.problems for version in await check_deploy(console.runs, App(sagas=[later]))] == [[]]
