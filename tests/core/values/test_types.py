"""A value of any of pydantic's types arrives equal to what was sent, or is refused before it is sent."""

import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from fractions import Fraction
from ipaddress import IPv4Network, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr, create_model, model_validator
from typing_extensions import TypedDict

from sagaflow import InvalidInput
from sagaflow.core.protocol.limits import MAX_NESTING, MAX_PAYLOAD, MAX_TEXT, describe
from sagaflow.core.protocol.payload import Encoded, Meta
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import accept
from tests.core.driver import Driver, Order
from tests.core.values.support import carried, holding, sent

T = TypeVar("T")


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Size(IntEnum):
    SMALL = 1


class Unit(StrEnum):
    KILO = "kg"


class Rights(Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Point:
    x: int
    at: date


@pydantic.dataclasses.dataclass
class Parcel:
    grams: int
    label: bytes


class Pair(NamedTuple):
    n: int
    price: Decimal


class Address(TypedDict):
    city: str
    since: NotRequired[date]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Card(BaseModel):
    kind: Literal[Colour.RED] = Field(Colour.RED, serialization_alias="Kind")
    last4: str


class Cash(BaseModel):
    kind: Literal[Colour.BLUE] = Field(Colour.BLUE, serialization_alias="Kind")


class RushOrder(Order):
    hours: int = 2


text = st.text()
finite = st.floats(allow_nan=False, allow_infinity=False)
decimals = st.decimals(allow_nan=False, allow_infinity=False)
zones = st.sampled_from([ZoneInfo(name) for name in ("UTC", "Europe/London", "Asia/Kathmandu", "America/New_York")])
moments = st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1), timezones=st.none() | zones)
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), finite, text, st.binary(), decimals, st.uuids(), st.dates(), moments
)
untyped = st.recursive(
    scalars | st.times() | st.timedeltas() | st.sets(st.integers()) | st.frozensets(st.binary()),
    lambda inner: st.one_of(
        st.lists(inner), st.tuples(inner), st.dictionaries(text, inner), st.dictionaries(st.integers(), inner)
    ),
    max_leaves=6,
)
names = st.from_regex("[a-z]{1,8}", fullmatch=True)
TYPES = [
    (Any, untyped),
    (dict[str, Any], st.dictionaries(text, untyped)),
    (str, text),
    (bytes, st.binary()),
    (int, st.integers() | st.just(2**200)),
    (float, finite),
    (complex, st.complex_numbers(allow_nan=False, allow_infinity=False, max_magnitude=1e9)),
    (Decimal, decimals),
    (Fraction, st.fractions()),
    (datetime, moments),
    (date, st.dates()),
    (time, st.times()),
    (timedelta, st.timedeltas()),
    (UUID, st.uuids()),
    (Colour, st.sampled_from(Colour)),
    (Size, st.sampled_from(Size)),
    (Unit, st.sampled_from(Unit)),
    (Rights, st.sampled_from([Rights.READ, Rights.READ | Rights.WRITE])),
    (Literal[Colour.RED, "other", 3], st.sampled_from([Colour.RED, "other", 3])),
    (Path, names.map(Path)),
    (re.Pattern, names.map(re.compile)),
    (IPv6Address, st.ip_addresses(v=6)),
    (IPv4Network, st.ip_addresses(v=4).map(IPv4Network)),
    (pydantic.IPvAnyAddress, st.ip_addresses()),
    (pydantic.HttpUrl, names.map("https://shop.example/{}".format)),
    (pydantic.PostgresDsn, names.map("postgresql://{}@db.example/shop".format)),
    (pydantic.EmailStr, names.map("{}@example.com".format)),
    (pydantic.NameEmail, names.map("Buyer <{}@example.com>".format)),
    (pydantic.ByteSize, st.integers(0)),
    (pydantic.ImportString, st.just("math.cos")),
    (pydantic.Json[list[int]], st.lists(st.integers()).map(str)),
    (pydantic.JsonValue, st.dictionaries(text, st.lists(finite | text))),
    (pydantic.Base64Bytes, st.sampled_from([b"/w==", b"YQ==", b""])),
    (pydantic.Base64Str, st.just("YQ==")),
    (SecretStr, text.map(SecretStr)),
    (SecretBytes, st.binary().map(SecretBytes)),
    (pydantic.Secret[date], st.dates().map(pydantic.Secret[date])),
    (int | str | UUID, st.integers() | text | st.uuids()),
    (date | datetime, st.dates() | moments),
    (str | Path, text | names.map(Path)),
    (str | bytes, text | st.binary()),
    (list[int] | tuple[int, int], st.lists(st.integers()) | st.tuples(st.integers(), st.integers())),
    (tuple[bytes, ...], st.lists(st.binary()).map(tuple)),
    (Sequence[int], st.lists(st.integers()) | st.tuples(st.integers())),
    (set[str], st.sets(text)),
    (frozenset[UUID], st.frozensets(st.uuids())),
    (deque[date], st.lists(st.dates()).map(deque)),
    (dict[int, bytes], st.dictionaries(st.integers(), st.binary())),
    (dict[UUID, Decimal], st.dictionaries(st.uuids(), decimals)),
    (dict[Unit, int], st.dictionaries(st.sampled_from(Unit), st.integers())),
    (OrderedDict[str, int], st.dictionaries(text, st.integers()).map(OrderedDict)),
    (defaultdict[str, list[int]], st.just(defaultdict(list, a=[1]))),
    (Counter[str], text.map(Counter)),
    (Point, st.builds(Point)),
    (Parcel, st.builds(Parcel, st.integers(), st.binary())),
    (Pair, st.builds(Pair, st.integers(), decimals)),
    (Address, st.fixed_dictionaries({"city": text}, optional={"since": st.dates()})),
    (RootModel[list[bytes]], st.lists(st.binary()).map(RootModel[list[bytes]])),
    (Page[date], st.builds(Page[date], items=st.lists(st.dates()))),
    (Tree, st.recursive(st.builds(Tree), lambda inner: st.builds(Tree, children=st.lists(inner)), max_leaves=4)),
    (Annotated[Card | Cash, Field(discriminator="kind")], st.builds(Card) | st.builds(Cash)),
]


class Upgrading(BaseModel):
    """Pydantic gives the fields of such a model Python objects, which strict types refuse."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def upgrade(cls, data):
        return data


@pytest.mark.parametrize(("kind", "values"), TYPES, ids=[str(kind)[-40:] for kind, _ in TYPES])
def test_every_value_of_an_ordinary_type_arrives(kind, values):
    lax = create_model("Lax", value=(kind, Field(serialization_alias="Value")))
    strict = create_model("Strict", __base__=Upgrading, value=(kind, ...))
    codecs = Codec(lax, "The value"), Codec(strict, "The value")

    @settings(max_examples=15)
    @given(values)
    def check(given_value):
        value = lax(value=given_value).value
        for codec in codecs:
            arrived = codec.decode(*sent(codec, codec.model.model_construct(value=value))).value
            assert type(arrived) is type(value)
            assert arrived == value or str(arrived) == str(value)  # Two times in a repeated hour are never equal.

    check()


def test_time_in_the_hour_that_the_clocks_repeat_arrives_as_the_same_instant():
    second = datetime(2027, 10, 31, 1, 30, tzinfo=ZoneInfo("Europe/London"), fold=1)
    assert carried(holding(datetime, second)).value.timestamp() == second.timestamp()


def test_json_stays_plain_for_other_languages():
    codec = Codec(create_model("File", text=(bytes, ...), image=(bytes, ...), n=(int, 3)), "The file")
    data, _ = sent(codec, codec.model(text=b"abc", image=b"\xff"))
    assert data == {"text": "abc", "image": {"base64": "/w=="}, "n": 3}


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize("value", [nested(MAX_NESTING), "x" * (MAX_PAYLOAD - 2), "a\x00b", "🧾"], ids=type)
def test_value_at_the_limits_arrives(value):
    assert carried(value) == value


class Hidden(BaseModel):
    pin: int = Field(exclude=True)


class HiddenWithDefault(BaseModel):
    pin: int = Field(0, exclude=True)


class Private(BaseModel):
    _token: str = ""


def with_token():
    private = Private()
    private._token = "hunter2"
    return private


Rounded = Annotated[float, pydantic.PlainSerializer(round)]
REFUSED = {
    "surrogate": (holding(Any, ["\ud800"]), r"value\.0: it is not valid Unicode"),
    "infinity": (holding(float, math.inf), "value: JSON has no inf"),
    "optional infinity": (holding(dict[str, float | None], {"top": -math.inf}), r"value\.top: JSON has no -inf"),
    "not a number": (holding(Any, math.nan), "value: JSON has no nan"),
    "untyped secret": (holding(Any, SecretStr("hunter2")), "value: it is a SecretStr, and would arrive as a str"),
    "untyped model": (holding(Any, [Order()]), r"value\.0: it is a Order, and would arrive as a dict"),
    "untyped object": (holding(Any, {"a": object()}), r"value\.a: pydantic cannot write a object"),
    "mixed keys": (holding(Any, {1: 1, "b": 2}), "value: its keys would arrive changed"),
    "subclass": (holding(list[Order], [Order(), RushOrder()]), r"value\.1: it is a RushOrder.*union of the subclasses"),
    "excluded field": (Hidden(pin=1), "pin: it has exclude=True"),
    "excluded field with a default": (HiddenWithDefault(pin=1), "pin: it has exclude=True"),
    "private attribute": (with_token(), "_token: it is a private attribute"),
    "serializer that loses something": (holding(Rounded, 1.5), "value: it would arrive with another value"),
    "unvalidated": (Order.model_construct(n="many"), "n: Input should be a valid integer"),
    "too deep": (nested(MAX_NESTING + 1), "nested more than 64 deep"),
    "10,000 deep": (holding(Any, nested(10_000)), "depth exceeded|nested more than 64 deep"),
    "too large": ("x" * (MAX_PAYLOAD - 1), "send a reference"),
    "17 MiB": (holding(str, "x" * (17 << 20)), "send a reference"),
    "too much to describe": (holding(dict[str, list[Order]], {"k" * 200: [Order()] * 20_000}), "unset fields"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_field_and_the_cause(name):
    value, reason = REFUSED[name]
    with pytest.raises(InvalidInput, match=reason) as refusal:
        Codec(type(value), "The value").encode(value)
    assert len(str(refusal.value)) < 400
    assert "hunter2" not in str(refusal.value)


def test_one_long_key_above_many_objects_costs_no_more_than_a_short_one():
    value = holding(dict[str, list[Order]], {"k" * 500_000: [Order()] * 2000})
    (orders,) = carried(value).value.values()
    assert [order.model_fields_set for order in orders] == [set()] * 2000


any_text = st.text(st.characters(exclude_categories=())) | st.sampled_from(["\x00", "\ud800", "a\udfff"])
anything = st.recursive(
    st.none() | st.integers() | st.floats() | any_text | st.decimals() | st.just(5000).map(lambda digits: 10**digits),
    lambda inner: st.lists(inner) | st.dictionaries(any_text | st.integers() | st.binary(), inner),
    max_leaves=8,
)


@given(anything)
def test_any_other_value_arrives_equal_or_is_refused_by_the_sender(value):
    codec = Codec(Any, "The value")
    try:
        encoded = sent(codec, value)
    except InvalidInput as refusal:
        assert str(refusal).encode().startswith(b"The value ")
    else:
        assert codec.decode(*encoded) == value


@given(untyped, st.dictionaries(st.sampled_from(["", "/0", "/n"]), st.sampled_from(["bytes", "set", "uuid", "?"])))
def test_data_and_meta_from_outside_are_accepted_or_refused(value, types):
    data, _ = Codec(Any, "The value").encode(value)
    try:
        accepted = accept(Codec(Order, "The input"), Encoded(data, Meta(types=types, unset={"": ["n"], "/0": []})))
    except InvalidInput as refusal:
        assert str(refusal).startswith("The input does not fit Order")
    else:
        assert type(accepted.data["n"]) is int


def test_step_without_a_result_refuses_one():
    assert Codec(None, "The result").encode(None) == (None, None)
    with pytest.raises(InvalidInput, match="does not fit None"):
        Codec(None, "The result").encode(Order())


def test_refusal_of_json_names_the_field_and_leaves_out_its_value():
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
