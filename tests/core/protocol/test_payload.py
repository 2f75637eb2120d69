"""A value arrives equal to what was sent, or is refused before it is sent."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, Json, SecretStr, computed_field, create_model, field_validator

from sagaflow import InvalidInput
from sagaflow.core.protocol.limits import MAX_NESTING, MAX_PAYLOAD, MAX_TEXT, describe
from sagaflow.core.protocol.messages import Start
from sagaflow.core.protocol.payload import Codec
from tests.core.driver import Driver, Order, over_the_wire


class Aliased(BaseModel):
    unit_price: int = Field(alias="unitPrice")


class WrittenUnderAnotherName(BaseModel):
    n: int = Field(default=0, serialization_alias="number")


class Computed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    n: int

    @computed_field
    @property
    def double(self) -> int:
        return 2 * self.n


class Excluded(BaseModel):
    n: int = Field(default=0, exclude=True)


class Growing(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def add_one(cls, n):
        return n + 1


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime
    pair: tuple[int, int]


class RushOrder(Order):
    hours: int = 2


@dataclass
class Point:
    x: int


def holding(kind, value):
    return create_model("Box", value=(kind, ...))(value=value)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def carried(value, model=None):
    codec = Codec(model or type(value), "The value")
    return codec.decode(over_the_wire(Start(saga="s", id="i", input=codec.encode(value))).input)


any_text = st.text(st.characters(exclude_categories=())) | st.sampled_from(["\x00", "\ud800", "a\udfff"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary() | st.decimals()
anything = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(any_text | st.integers(), inner),
    max_leaves=8,
)
TYPED = {
    Any: anything,
    str: any_text,
    bytes: st.binary(),
    int: st.integers() | st.integers(1, 5000).map(lambda digits: 10**digits),
    float: st.floats(),
    float | None: st.floats(),
    Decimal: st.decimals(),
    datetime: st.datetimes(timezones=st.none() | st.timezones()),
    timedelta: st.timedeltas(),
    set[int]: st.sets(st.integers()),
    dict[int | str, int]: st.dictionaries(st.integers(0, 3) | st.sampled_from("0123"), st.integers()),
    str | UUID: any_text | st.uuids(),
}


@pytest.mark.parametrize("kind", TYPED, ids=str)
@given(data=st.data())
def test_any_value_arrives_equal_or_is_refused_by_the_sender(kind, data):
    codec, value = Codec(kind, "The value"), data.draw(TYPED[kind])
    try:
        sent = codec.encode(value)
    except InvalidInput as refusal:
        assert str(refusal).encode().startswith(b"The value ")
    else:
        assert codec.decode(over_the_wire(Start(saga="s", id="i", input=sent)).input) == value


ARRIVING = {
    "NUL": holding(str, "a\x00b"),
    "astral": holding(str, "🧾"),
    "alias": Aliased(unitPrice=3),
    "text bytes": holding(bytes, b"abc"),
    "set": holding(set[str], {"a", "b", "c"}),
    "computed field": Computed(n=2),
    "default": Order(),
    "null": holding(dict[str, int | None], {"a": None}),
    "decimal": holding(Decimal, Decimal("0.10")),
    "big integer": holding(int, 2**200),
    "strict": Strict(at=datetime(2030, 1, 1, tzinfo=UTC), pair=(1, 2)),
    "embedded JSON": holding(Json[list[int]], "[1]"),
    "dataclass": Point(1),
    "deepest": nested(MAX_NESTING),
    "largest": "x" * (MAX_PAYLOAD - 2),
}
REFUSED = {
    "surrogate": (holding(Any, "\ud800"), "cannot be sent"),
    "infinity": (holding(float, math.inf), "inf|valid number"),
    "optional infinity": (holding(float | None, -math.inf), "field 'value' would arrive changed"),
    "not a number": (holding(Any, math.nan), "would arrive changed"),
    "untyped secret": (holding(Any, SecretStr("hunter2")), "untyped tuples or secrets"),
    "binary bytes": (holding(bytes, b"\xff"), "utf-8"),
    "untyped set": (holding(Any, {1}), "would arrive changed"),
    "untyped object": (holding(Any, object()), "cannot be sent"),
    "one-way alias": (WrittenUnderAnotherName(n=1), "field 'n'"),
    "excluded field": (Excluded(n=1), "field 'n'"),
    "validator that changes it": (Growing(n=1), "field 'n'"),
    "unvalidated": (Order.model_construct(n="many"), "valid integer"),
    "too deep": (nested(MAX_NESTING + 1), "nested more than 64 deep"),
    "10,000 deep": (holding(Any, nested(10_000)), "depth exceeded"),
    "too large": ("x" * (MAX_PAYLOAD - 1), "send a reference"),
    "17 MiB": (holding(str, "x" * (17 << 20)), "send a reference"),
}


@pytest.mark.parametrize("name", ARRIVING)
def test_value_arrives_equal(name):
    assert carried(ARRIVING[name]) == ARRIVING[name]


@pytest.mark.parametrize("name", REFUSED)
def test_value_that_would_not_survive_is_refused_briefly_with_the_reason(name):
    value, reason = REFUSED[name]
    with pytest.raises(InvalidInput, match=reason) as refusal:
        Codec(type(value), "The value").encode(value)
    assert len(str(refusal.value)) < 400
    assert "hunter2" not in str(refusal.value)


def test_subclass_is_refused_rather_than_stripped():
    with pytest.raises(InvalidInput, match="subclasses"):
        carried(RushOrder(), Order)


def test_step_without_a_result_refuses_one():
    assert Codec(None, "The result").encode(None) is None
    with pytest.raises(InvalidInput, match="does not fit None"):
        Codec(None, "The result").encode(Order())


@given(anything)
def test_data_from_outside_is_decoded_or_refused(data):
    try:
        assert Codec(Order, "The input").normalise(data).keys() == {"n"}
    except InvalidInput as refusal:
        assert str(refusal).startswith("The input does not fit Order")


def test_refusal_names_the_field_and_leaves_out_its_value():
    with pytest.raises(InvalidInput, match="n: Input should be a valid integer") as refusal:
        Codec(Order, "The input").decode({"n": "4111 1111"})
    assert "4111" not in str(refusal.value)


@given(any_text, st.sampled_from([1, 1, 100_000]))
def test_any_exception_text_can_be_sent_and_stored(text, times):
    message = describe(RuntimeError(text * times))
    run = Driver()
    run.reply("unknown", message=message)
    assert run.report.failure.message == message
    assert len(message) <= MAX_TEXT
