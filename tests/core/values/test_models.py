"""Aliases, validators, defaults and unset fields mean the same in the process that receives a model."""

import threading
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property, reduce
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    FutureDate,
    FutureDatetime,
    Json,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    WrapValidator,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_pascal

from sagaflow import InvalidInput, is_stored
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import accept
from sagaflow.core.values.readers import Checks
from tests.core.values.support import carried, fields_set, holding, sent

ALIASES = [
    {},
    {"alias": "a"},
    {"alias": "b"},
    {"serialization_alias": "first"},
    {"serialization_alias": "second"},
    {"validation_alias": "second"},
    {"validation_alias": AliasPath("deep", 0), "serialization_alias": "c"},
    {"validation_alias": AliasChoices("d", AliasPath("e", "f"))},
]
CONFIGS = [
    {},
    {"extra": "forbid"},
    {"extra": "allow"},
    {"strict": True, "frozen": True},
    {"alias_generator": to_camel},
    {"alias_generator": AliasGenerator(validation_alias=str.upper, serialization_alias=to_pascal)},
    {"validate_by_name": True, "serialize_by_alias": True, "revalidate_instances": "always"},
]


@settings(max_examples=150)
@given(st.sampled_from(ALIASES), st.sampled_from(ALIASES), st.sampled_from(CONFIGS), st.booleans())
def test_fields_arrive_under_any_aliases(first, second, config, is_second_set):
    model = create_model("Two", __config__=config, first=(int, Field(**first)), second=(int, Field(0, **second)))
    if len({info.serialization_alias or name for name, info in model.model_fields.items()}) == 2:
        value = model.model_construct()
        vars(value).update(first=1, second=2 if is_second_set else 0)
        value.model_fields_set.update(["first", "second"] if is_second_set else ["first"])
        arrived = carried(value)
        assert (dict(arrived), arrived.model_fields_set) == (dict(value), value.model_fields_set)


def test_json_from_outside_may_use_the_name_or_either_alias():
    model = create_model("Order", order_id=(int, Field(validation_alias="ref", serialization_alias="orderId")))
    for key in ("order_id", "ref", "orderId"):
        assert accept(Codec(model, "It"), Encoded({key: 7})) == ({"orderId": 7}, None)


VALIDATORS = [
    AfterValidator(lambda n: n * 2),
    AfterValidator(abs),
    AfterValidator(lambda n, info: n + len(info.field_name)),
    BeforeValidator(lambda n: n + 1),
    BeforeValidator(lambda n: n),
    WrapValidator(lambda n, handler: handler(n) * 100),
    PlainValidator(lambda n: n - 3),
    Field(gt=-(10**9)),
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(VALIDATORS), min_size=1, max_size=3), st.integers(-100, 100))
def test_no_validator_changes_a_value_a_second_time(validators, n):
    value = holding(list[Annotated[(int, *validators)]], [n])
    assert carried(value) == value
    accepted = accept(Codec(type(value), "It"), Encoded({"value": [n]}))
    assert Codec(type(value), "It").decode(*accepted) == value


class WithFee(BaseModel):
    cents: int
    notes: list[str] = []
    _summary: str = ""

    @model_validator(mode="after")
    def add_fee(self):
        self.cents += 30
        self.notes.append("fee")
        self._summary = "has a fee"
        return self


class FromDollars(BaseModel):
    cents: int

    @model_validator(mode="before")
    @classmethod
    def convert(cls, data):
        return {"cents": data["dollars"] * 100}


class OneOf(BaseModel):
    email: str | None = None
    phone: str | None = None

    @model_validator(mode="after")
    def only_one(self):
        assert len(self.model_fields_set) == 1
        return self


class Patch(BaseModel):
    name: str = None
    email: str | None = None
    code: str = Field("", min_length=3)

    @field_validator("email")
    @classmethod
    def lower(cls, email):
        return email.lower()


class PerCopy(BaseModel):
    model_config = ConfigDict(extra="forbid")
    n: int
    _loaded_at: datetime = PrivateAttr(default_factory=datetime.now)
    _lock: object = None

    def model_post_init(self, context):
        self._lock = threading.Lock()

    @computed_field
    @cached_property
    def double(self) -> int:
        return 2 * self.n


class OwnInit(BaseModel):
    cents: int

    def __init__(self, **data):
        super().__init__(cents=data["cents"] + 1)


@dataclass
class Taxed:
    cents: int
    tax: int = field(init=False)

    def __post_init__(self):
        self.tax = 20
        self.cents += self.tax
        self.label = "taxed"


class ById(BaseModel):
    id: int
    extra: dict

    def __eq__(self, other):
        return self.id == other.id


Tags = Annotated[list[str], BeforeValidator(lambda text: text.split(","))]
British = Annotated[datetime, BeforeValidator(lambda text: datetime.strptime(text, "%d/%m/%Y"))]
Printed = Annotated[Decimal, PlainSerializer("${}".format, when_used="json")]
MODELS = [
    WithFee(cents=100),
    FromDollars(dollars=3),
    OneOf(email="a@example.com"),
    Patch(),
    Patch(email="A@example.com"),
    OwnInit(cents=1),
    Taxed(100),
    holding(Tags, "a,b"),
    holding(British, "04/01/2027"),
    holding(Printed, "1.50"),
    holding(Annotated[datetime, PlainValidator(lambda text: datetime.strptime(text, "%d/%m/%Y"))], "04/01/2027"),
    holding(Annotated[int, Field(le=1000), AfterValidator(lambda euros: euros * 100)], 900),
    ById(id=1, extra={"at": datetime(2027, 1, 4)}),
    holding(Json[Patch], '{"name": "New"}'),
]


@pytest.mark.parametrize("value", MODELS, ids=repr)
def test_model_arrives_as_it_was_after_its_validators(value):
    arrived = carried(value)
    assert vars(arrived) == vars(value)
    assert fields_set(arrived) == fields_set(value)


def test_what_belongs_to_each_copy_is_made_afresh():
    value = PerCopy(n=2)
    assert value.double == carried(value).double == 4


def test_value_that_was_changed_after_it_was_validated_is_checked_by_the_sender():
    def positive(cents):
        assert cents > 0, "must be positive"
        return cents

    for check in (Field(gt=0), AfterValidator(positive), BeforeValidator(positive)):
        with pytest.raises(InvalidInput, match="value: .*(greater than 0|must be positive)"):
            carried(holding(Annotated[int, check], 5).model_copy(update={"value": -5}))
        filled = create_model("Refunds", cents=(list[Annotated[int, check]], []))()
        filled.cents.append(-5)
        with pytest.raises(InvalidInput, match="cents.0: .*(greater than 0|must be positive)"):
            carried(filled)


def test_plain_dataclass_is_checked_as_new_when_a_client_sends_it():
    booking = make_dataclass("Booking", [("at", FutureDatetime)])
    with pytest.raises(InvalidInput, match="at: Input should be in the future"):
        carried(booking(datetime(2001, 1, 1, tzinfo=UTC)))


def test_models_inside_a_list_are_not_validated_again():
    assert [one.cents for one in carried([WithFee(cents=100), {"cents": 100}], list[WithFee])] == [130, 130]


def test_strict_field_stays_strict_for_json_beside_a_validator_of_another():
    model = create_model("Strict", at=(datetime, Field(strict=True)), tags=(Tags, ...))
    with pytest.raises(InvalidInput, match="at: Input should be a valid datetime"):
        accept(Codec(model, "It"), Encoded({"at": 5, "tags": "a"}))


def test_key_that_a_validator_removes_is_not_stored():
    class Card(BaseModel):
        last4: str

        @model_validator(mode="before")
        @classmethod
        def forget_the_code(cls, data):
            return {key: value for key, value in data.items() if key != "cvv"}

    sent = Encoded({"last4": "4242", "cvv": "123", "brand": "visa"})
    assert accept(Codec(Card, "It"), sent).data == {"last4": "4242", "brand": "visa"}


def test_validator_that_is_added_later_runs_while_the_earlier_ones_are_skipped():
    class WithEuros(FromDollars):
        euros: int = 0

        @model_validator(mode="before")
        @classmethod
        def upgrade(cls, data):
            return {"euros": data["cents"] // 100} | data

    assert dict(carried(FromDollars(dollars=3), reader=WithEuros)) == {"cents": 300, "euros": 3}


def test_secret_that_a_validator_quotes_is_left_out_of_the_refusal():
    def long_enough(pin):
        assert len(pin.get_secret_value()) > 8, f"{pin.get_secret_value()} is too short"
        return pin

    kind = Annotated[SecretStr, AfterValidator(long_enough)]
    with pytest.raises(InvalidInput, match=r"\*+ is too short"):
        accept(
            Codec(create_model("Card", pin=(kind, Field(validation_alias="PIN"))), "It"), Encoded({"PIN": "hunter2"})
        )
    value = holding(kind, "long enough")
    with pytest.raises(InvalidInput, match=r"\*+ is too short"):
        carried(value.model_copy(update={"value": SecretStr("hunter2")}))


# Set and unset


class Leaf(BaseModel):
    kind: Literal["leaf"] = "leaf"
    n: int | None = None
    id: UUID = Field(default_factory=uuid4, alias="a/b")


class Branch(BaseModel):
    kind: Literal["branch"] = "branch"
    one: Annotated["Leaf | Branch", Field(discriminator="kind")] = Leaf()
    many: list[Leaf] = []
    by_number: dict[int, tuple[Leaf, int]] = {}
    rooted: RootModel[dict[str, Leaf]] | None = None


leaves = st.fixed_dictionaries({}, optional={"n": st.none() | st.integers(), "a/b": st.uuids()}).map(
    Leaf.model_validate
)
branches = st.recursive(
    leaves,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "one": inner,
            "many": st.lists(leaves, max_size=2),
            "by_number": st.dictionaries(st.integers(), st.tuples(leaves, st.just(0)), max_size=2),
            "rooted": st.dictionaries(st.text(), leaves, max_size=2),
        },
    ).map(Branch.model_validate),
    max_leaves=3,
)


@settings(max_examples=60)
@given(branches)
def test_set_and_unset_fields_are_kept_at_any_depth(value):
    arrived = carried(value)
    assert arrived == value
    assert fields_set(arrived) == fields_set(value)
    assert arrived.model_dump(exclude_unset=True) == value.model_dump(exclude_unset=True)


def test_unset_fields_are_kept_in_a_set_of_models():
    option = create_model("Option", __config__={"frozen": True}, name=(str, ...), n=(int, 0))
    value = holding(frozenset[option], {option(name="a"), option(name="b", n=0), option(name="c")})
    assert {one.name: len(one.model_fields_set) for one in carried(value).value} == {"a": 1, "b": 2, "c": 1}


class RenamedByAlias(BaseModel):
    full_name: str | None = Field(None, validation_alias=AliasChoices("full_name", "name"))


class RenamedByValidator(BaseModel):
    full_name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"full_name": data["name"]} if "name" in data else data


class FilledFromTheOld(RenamedByValidator):
    name: str | None = None


@pytest.mark.parametrize("renamed", [RenamedByAlias, RenamedByValidator, FilledFromTheOld])
def test_renamed_field_stays_set_or_unset(renamed):
    old = create_model("Patch", name=(str | None, None))
    assert carried(old(), reader=renamed).model_dump(exclude_unset=True) == {}
    assert carried(old(name=None), reader=renamed).model_dump(exclude_unset=True) == {"full_name": None}


def test_default_is_the_senders_even_if_the_reader_has_another():
    old, new = create_model("Order", retries=(int, 3)), create_model("Order", retries=(int, 5))
    assert carried(old(), reader=new).retries == 3


# Values that time has overtaken

LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("kind", "past"), [(FutureDatetime, LONG_AGO), (list[FutureDate | None], [LONG_AGO.date()])], ids=["time", "dates"]
)
def test_future_time_is_refused_when_new_and_read_when_stored(kind, past):
    codec = Codec(create_model("Booking", at=(kind, ...)), "The input")
    stored = sent(codec, codec.model.model_construct(at=past))
    assert codec.decode(*stored, Checks.TIMELESS).at == past
    with pytest.raises(InvalidInput, match="at.*in the future"):
        accept(codec, Encoded(*stored))


class Clock:
    now = LONG_AGO


def is_ahead(at):
    if at < Clock.now:
        raise ValueError("it has passed")
    return at


class CheckedAfterInit(BaseModel):
    value: datetime

    def model_post_init(self, context):
        is_ahead(self.value)


@dataclass
class CheckedDataclass:
    value: datetime

    def __post_init__(self):
        is_ahead(self.value)


class CheckedAsAWhole(BaseModel):
    value: datetime

    @model_validator(mode="wrap")
    @classmethod
    def check(cls, data, handler):
        model = handler(data)
        is_ahead(model.value)
        return model


CheckedField = create_model("CheckedField", value=(Annotated[datetime, AfterValidator(is_ahead)], ...))


class CheckedInInit(BaseModel):
    value: datetime

    def __init__(self, **data):
        super().__init__(**data)
        is_ahead(self.value)


@pytest.mark.parametrize("model", [CheckedField, CheckedInInit, CheckedAsAWhole, CheckedAfterInit, CheckedDataclass])
def test_own_check_that_a_value_has_passed_does_not_refuse_it_later(model, monkeypatch):
    codec, at = Codec(model, "The input"), LONG_AGO + timedelta(days=1)
    stored = sent(codec, model(value=at))
    monkeypatch.setattr(Clock, "now", at + timedelta(days=1))
    assert codec.decode(*stored, Checks.TIMELESS).value == at
    with pytest.raises(InvalidInput, match="it has passed"):
        accept(codec, Encoded(stored[0]))


def test_path_that_was_a_file_is_read_after_the_file_is_gone(tmp_path):
    (path := tmp_path / "upload").touch()
    value = holding(FilePath, path)
    stored = sent(codec := Codec(type(value), "The input"), value)
    path.unlink()
    assert codec.decode(*stored, Checks.TIMELESS) == value


def at_most_ten(n):
    assert n <= 10, "less than or equal to 10"
    return n


STRICTER = {
    "constraint": create_model("Order", n=(int, Field(le=10))),
    "validator": create_model("Order", n=(Annotated[int, AfterValidator(at_most_ten)], ...)),
    "removed field": create_model("Order", __config__={"extra": "forbid"}, n=(int, ...)),
}


@pytest.mark.parametrize("stricter", STRICTER.values(), ids=STRICTER)
def test_new_check_refuses_a_value_for_an_action_but_not_for_its_compensation(stricter):
    value = create_model("Order", n=(Annotated[int, AfterValidator(abs)], ...), note=(str, ...))(n=50, note="")
    with pytest.raises(InvalidInput, match="n: .*less than or equal to 10|note: Extra inputs"):
        carried(value, reader=stricter)
    assert carried(value, reader=stricter, checks=Checks.TYPES).n == 50


def test_union_keeps_its_member_when_another_field_needs_leniency():
    small, large = create_model("Small", cents=(int, Field(le=100))), create_model("Large", cents=(int, ...))
    old = create_model("Order", payment=(small | large, ...), note=(str, ...))
    new = create_model("Order", payment=(small | large, ...), note=(str, Field(max_length=1)))
    assert carried(old(payment=large(cents=999), note="long"), reader=new, checks=Checks.TYPES).payment == large(
        cents=999
    )


def test_limit_that_a_validator_was_made_with_is_part_of_it():
    def capped(most):
        def check(n):
            assert n <= most, "over the cap"
            return n

        return create_model("Order", n=(Annotated[int, AfterValidator(check)], ...))

    with pytest.raises(InvalidInput, match="over the cap"):
        carried(capped(1000)(n=500), reader=capped(10))


def test_wrap_validator_of_a_recursive_model_is_called_once_for_each_level_and_reading():
    calls = []

    class Node(BaseModel):
        child: "Node | None" = None

        @model_validator(mode="wrap")
        @classmethod
        def count(cls, data, handler):
            calls.append(data)
            return handler(data)

    with pytest.raises(InvalidInput):
        Codec(Node, "It").decode(reduce(lambda inner, _: {"child": inner}, range(12), "leaf"))
    assert len(calls) == 2 * 13


def test_validator_that_crashes_on_a_stored_value_is_an_error_and_not_passed_over():
    broken = create_model("Order", n=(Annotated[int, BeforeValidator(lambda n: n["cents"])], ...))
    with pytest.raises(InvalidInput, match="TypeError"):
        carried(create_model("Order", n=(int, ...))(n=5), reader=broken, checks=Checks.TYPES)


def test_validator_can_tell_a_stored_value_from_a_new_one():
    seen = []
    kind = Annotated[int, AfterValidator(lambda n, info: seen.append((is_stored(), info.context)) or n)]
    codec = Codec(create_model("Order", n=(kind, ...)), "The input")
    for read, expected in [
        (lambda: codec.model(n=1), False),
        (lambda: accept(codec, Encoded({"n": 1})), False),
        (lambda: codec.decode({"n": 1}), True),
    ]:
        seen.clear()
        read()
        assert seen[0] == (expected, None)
