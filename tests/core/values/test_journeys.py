"""A value keeps its meaning on every way through a run, and across a deploy in the middle of one."""

from datetime import UTC, datetime, timedelta
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, FutureDatetime, SecretStr, create_model, model_validator
from typing_extensions import TypedDict

from sagaflow import App, Failed, InvalidInput, Participant, Saga, Signal, Step
from sagaflow.client.arguments import by_hand
from sagaflow.core.protocol.messages import Answer
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import from_model
from sagaflow.core.values.readers import Checks
from sagaflow.ops.detail import detail
from sagaflow.store.runs import Stored
from sagaflow.testing import Harness
from tests.core.driver import Driver


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    photo: bytes = b""


async def test_unset_fields_and_bytes_survive_every_way_that_a_value_can_take():
    patch, seen = Patch(name="New", photo=b"\xff"), {}
    names = ("plain", "built", "item", "in_child", "resolved", "triggered")
    plain, built, item, in_child, resolved, triggered = steps = [Step(f"crm.{name}", Patch, Patch) for name in names]
    edited, crm = Signal("edited", Patch), Participant("crm")
    child = Saga("child", Patch, Patch).step(in_child).returns(lambda run: run[in_child])
    edit = (
        Saga("edit", Patch)
        .step(plain)
        .wait(edited)
        .step(built, lambda run: run[edited])
        .each(item, lambda run: [run[plain]])
        .step(child, lambda run: run.all(item)[0])
        .step(resolved, lambda run: run[child])
        .wait(Signal("never"), timeout=60)
    )
    follow_up = Saga("follow_up", Patch, Patch).starts_on(Patch).step(triggered).returns(lambda run: run.input)

    def do(cmd, ctx):
        seen[ctx.step] = cmd
        if ctx.step == plain.name:
            ctx.emit(cmd)
        if ctx.step == resolved.name:
            raise ConnectionError
        return cmd

    def undo(cmd, result, ctx):
        seen.update({f"undo {ctx.step}": cmd, f"result of {ctx.step}": result})

    for step in steps:
        crm.action(step)(do)
        crm.compensation(step)(undo)
    crm.on(Patch)(lambda event, ctx: seen.update(event=event))

    async with Harness(App(sagas=[edit, follow_up], participants=[crm])) as h:
        handle = await h.start(edit, patch)
        await handle.signal(edited, patch)
        await handle.wait()
        await h.resolve(handle, done=True, result=patch)
        await h.retry(handle)
        run, (other,) = await handle.wait(), await h.runs(follow_up)

    assert run.status == "compensated"
    seen.update(input=run.input, result=run[built], output=other.output)
    assert len(seen) == 6 + 2 * 5 + 1 + 3
    for place, value in seen.items():
        assert value.model_dump(exclude_unset=True) == {"name": "New", "photo": b"\xff"}, place


# An orchestrator that knows less than the caller and the worker


class OldAddress(TypedDict):
    city: str


class NewAddress(OldAddress):
    floor: int


class OldLine(BaseModel):
    sku: str


class NewLine(OldLine):
    gift: bool = False
    note: bytes = b""


class Old(BaseModel):
    cents: int
    lines: list[OldLine]
    address: OldAddress


class New(BaseModel):
    cents: int
    lines: list[NewLine]
    address: NewAddress
    discount: int = 0
    coupon: str | None = None
    pin: SecretStr | None = None


LINES = [NewLine(sku="b", gift=True, note=b"\xff"), NewLine(sku="a")]
ORDER = New(cents=1000, discount=300, lines=LINES, address={"city": "Leeds", "floor": 3}, pin="hunter2")


def started(saga, value=ORDER, run=None):
    """A driver for the saga, started by a client whose model is the value's."""
    run = run or Driver(saga, start=False)
    data, meta = from_model(Codec(type(value), "The input").encode(value))
    run.answers = [m for m in run.start(input=data, input_meta=meta, version=1, client="web") if isinstance(m, Answer)]
    return run


def received(model, command):
    return Codec(model, "The input").decode(command.input, command.input_meta, Checks.TIMELESS)


def sorted_in_place(run):
    run.input.lines.sort(key=lambda line: line.sku)
    return run.input


OldWrapper, NewWrapper = (create_model("Wrapper", order=(model, ...)) for model in (Old, New))
HANDED_ON = {
    "no builder": (Old, None, New, ORDER),
    "whole": (Old, lambda run: run.input, New, ORDER),
    "a part": (OldLine, lambda run: run.input.lines[0], NewLine, LINES[0]),
    "a TypedDict": (OldAddress, lambda run: run.input.address, NewAddress, ORDER.address),
    "wrapped": (OldWrapper, lambda run: OldWrapper(order=run.input), NewWrapper, NewWrapper(order=ORDER)),
    "in a dict": (OldWrapper, lambda run: {"order": run.input}, NewWrapper, NewWrapper(order=ORDER)),
    "a changed copy": (
        Old,
        lambda run: run.input.model_copy(update={"cents": 5}, deep=False),
        New,
        ORDER.model_copy(update={"cents": 5}),
    ),
    "reordered": (Old, sorted_in_place, New, ORDER.model_copy(update={"lines": LINES[::-1]})),
}


@pytest.mark.parametrize("name", HANDED_ON)
def test_fields_that_the_orchestrator_does_not_know_are_handed_on(name):
    old, build, new, expected = HANDED_ON[name]
    run = started(Saga("order", Old).step(Step("shop.charge", old), build))
    arrived = received(new, run.command)
    assert arrived == expected
    if isinstance(expected, BaseModel):
        assert arrived.model_dump(exclude_unset=True) == expected.model_dump(exclude_unset=True)


def test_items_and_results_keep_the_fields_that_the_orchestrator_does_not_know():
    pick, pack = Step("shop.pick", OldLine, OldLine), Step("shop.pack", OldLine)
    saga = Saga("order", Old).each(pick, lambda run: run.input.lines).step(pack, lambda run: run.all(pick)[0])
    run = started(saga)
    for command in run.commands:
        run.reply("done", command, result=command.input, result_meta=command.input_meta)
    assert [received(NewLine, command) for command in run.commands] == [*LINES, LINES[0]]


def test_secret_that_the_orchestrator_does_not_know_is_masked():
    run = started(Saga("order", Old).step(Step("shop.charge", Old), lambda run: run.input))
    assert "hunter2" in str(run.command.input)
    assert "hunter2" not in repr(detail(Stored(run.run, []), run.now))


def test_repeated_start_that_differs_in_an_unknown_field_is_a_conflict():
    run = started(Saga("order", Old).step(Step("shop.charge", Old)))
    assert started(None, ORDER.model_copy(update={"discount": 500}), run).answers[0].error == "conflict"
    assert started(None, ORDER, run).answers[0].error is None


def test_json_from_another_language_is_normalised_and_keeps_its_other_fields():
    run = Driver(Saga("order", OldLine).step(Step("shop.pick", OldLine)), start=False)
    run.start(input={"sku": "a", "gift": True})
    assert received(NewLine, run.command) == NewLine(sku="a", gift=True)


def test_validator_does_not_change_a_plain_value_that_a_builder_hands_on():
    class Price(TypedDict):
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    run = Driver(Saga("order", Price).step(Step("shop.charge", Price), lambda run: run.input), start=False)
    run.start(input={"cents": 7})
    assert received(Price, run.command) == {"cents": 700}


# A deploy in the middle of a run


def chain(model):
    first, second, third = (Step(f"shop.{name}", model) for name in ("first", "second", "third"))
    return Saga("order", model).step(first).step(second).step(third, lambda run: run.input)


def test_default_of_a_new_field_is_the_same_for_every_later_step_and_compensation():
    before = create_model("Order", n=(int, ...))
    after = create_model("Order", n=(int, ...), trace=(UUID, Field(default_factory=uuid4)), tries=(int, 3))
    later = create_model("Order", n=(int, ...), trace=(UUID, Field(default_factory=uuid4)), tries=(int, 5))
    run = started(chain(before), before(n=1))
    run.load(chain(after))
    run.reply("done", result=None)
    run.load(chain(later))
    run.reply("done", result=None)
    run.reply("failed")
    second, third, undo_second = (received(later, command) for command in run.commands[1:])
    assert second == third == undo_second
    assert (second.tries, second.model_fields_set) == (3, {"n"})
    assert started(None, before(n=1), run).answers[0].error is None


def test_run_that_takes_a_later_version_has_its_input_upgraded():
    class Second(BaseModel):
        cents: int

        @model_validator(mode="before")
        @classmethod
        def upgrade(cls, data):
            return {"cents": data["euros"] * 100} if "euros" in data else data

    saga = Saga("order", Second, version=2).step(Step("shop.charge", Second))
    assert started(saga, create_model("First", euros=(int, ...))(euros=7)).command.input == {"cents": 700}


class Clock:
    now = datetime(2001, 1, 1, tzinfo=UTC)


def is_ahead(at):
    assert at > Clock.now
    return at


@pytest.mark.parametrize("kind", [FutureDatetime, Annotated[datetime, AfterValidator(is_ahead)]], ids=["type", "own"])
async def test_time_that_has_passed_is_handed_on_returned_and_compensated(kind, monkeypatch):
    booking, undone = create_model("Booking", at=(kind, ...)), []
    wrapper = create_model("Wrapper", booking=(booking, ...))
    hold, ship = Step("shop.hold", booking, booking), Step("shop.ship", wrapper)
    saga = Saga("later", booking).sleep(60).step(hold).step(ship, lambda run: wrapper(booking=run[hold]))
    shop = Participant("shop")
    shop.action(hold)(lambda cmd, ctx: cmd)
    shop.compensation(hold)(lambda cmd, result, ctx: undone.append((cmd, result)))
    value = booking.model_construct(at=Clock.now + timedelta(days=1))
    async with Harness(App(sagas=[saga], participants=[shop])) as h:
        h.stub(ship, Failed("no van"))
        handle = await h.start(saga, value)
        monkeypatch.setattr(Clock, "now", Clock.now + timedelta(days=2))
        run = await handle.wait()
    assert (run.status, run.failure.message, run.input, undone) == ("compensated", "no van", value, [(value, value)])


# What a person types


class Parcel(BaseModel):
    lines: list[NewLine] = []
    discount: int = 0
    extras: dict[str, int] = {}

    @model_validator(mode="before")
    @classmethod
    def upgrade(cls, data):
        return data | {"discount": data["rebate"]} if "rebate" in data else data


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"discont": 3}, "discont: there is no such field, so nothing would use it. Did you mean discount?"),
        ({"lines": [{"sku": "a", "wrapped": True}]}, "lines.0.wrapped: there is no such field"),
        ({"rebate": 3, "extras": {"anything": 1}}, None),
    ],
)
async def test_field_that_a_person_types_and_nothing_uses_is_refused(typed, complaint):
    send, go = Step("post.send", Parcel, Parcel, keep="harmless"), Signal("go", Parcel)
    saga = Saga("parcel", Parcel).step(send).wait(go)
    async with Harness(App(sagas=[saga])) as h:
        h.stub(send, ConnectionError())
        await (handle := await h.start(saga, Parcel())).wait()
        for request in (
            lambda: h.start("parcel", by_hand(typed)),
            lambda: handle.signal("go", by_hand(typed)),
            lambda: h.resolve(handle, done=True, result=typed),
        ):
            if complaint:
                with pytest.raises(InvalidInput, match=complaint):
                    await request()
            else:
                await request()
