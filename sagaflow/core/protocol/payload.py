"""A user's value as it is sent and stored: plain JSON, and beside it whatever JSON cannot say about the value."""

import math
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_NESTING
from sagaflow.core.protocol.structs import FrozenStruct

Json: TypeAlias = Any
Skip: TypeAlias = Literal["defaults", "field_validators", "all_validators"]


def check_json(value: Json, depth: int = 0) -> Json:
    """Reject values that JSON parsers accept but that cannot be stored and read back: deep nesting, NaN, infinity."""
    kind = type(value)
    if kind is dict or kind is list:
        if depth >= MAX_NESTING:
            raise InvalidInput(f"it is nested more than {MAX_NESTING} deep")
        for item in value.values() if kind is dict else value:
            if type(item) is not str and type(item) is not int:
                check_json(item, depth + 1)
    elif kind is float and not math.isfinite(value):
        raise InvalidInput(f"JSON has no {value}")
    return value


Payload: TypeAlias = Annotated[Any, "payload"]
"""JSON in an envelope. `validation` finds such fields, and checks their nesting."""


class Meta(FrozenStruct, frozen=True):
    """What a payload's JSON cannot say about its value. A place in the payload is named by its JSON Pointer."""

    unset: dict[str, list[str]] | None = None
    """For each object, the fields that hold a default because nobody set them."""
    types: dict[str, str] | None = None
    """The Python type of each value that the model alone would not restore, such as a date in a `dict`."""
    passed: list[str] | None = None
    """Fingerprints of the validators in the sender's model. They cannot refuse the value later."""
    skip: Skip | None = None
    """What not to validate again: values that equal their default, and then validators that would change it twice."""
    secrets: list[str] | None = None
    """The names of the secret fields, for a process whose own model lacks some of them."""
    ignored: list[str] | None = None
    """The names of fields that the model is not expected to have."""
    made_by: Literal["model", "program", "person"] | None = None
    """Until the value is accepted. A model has validated it already. What a person typed must all be used."""


NO_META = Meta()


class Encoded(NamedTuple):
    data: Json = None
    meta: Meta | None = None
