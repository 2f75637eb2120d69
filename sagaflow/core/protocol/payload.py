"""Converts users' values to and from JSON. A value that would not decode to an equal value is rejected."""

import math
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, cast

from pydantic import AfterValidator, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from sagaflow.core.protocol.errors import DefinitionError, InvalidInput, summarise
from sagaflow.core.protocol.limits import MAX_NESTING, MAX_PAYLOAD, describe
from sagaflow.core.protocol.secrets import reveal, scrub, secret_names

T = TypeVar("T")
Json: TypeAlias = Any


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


Payload: TypeAlias = Annotated[Any, AfterValidator(check_json)]


class Codec(Generic[T]):
    """Encodes and decodes the values of one model. `what` describes the value in error messages."""

    def __init__(self, model: type[T] | None, what: str) -> None:
        self.model = model
        self.secrets = secret_names(model)
        self._what = what
        self._name = getattr(model, "__name__", repr(model))
        try:
            self._adapter: TypeAdapter[T] = TypeAdapter(cast("type[T]", model))
        except (PydanticUserError, TypeError) as error:
            raise DefinitionError(
                f"{what} is declared as {model!r}, which pydantic cannot validate. Use a pydantic model."
            ) from error

    def encode(self, value: T) -> Json:
        try:
            value = self._adapter.validator.validate_python(value)
        except Exception as error:
            raise self._validation_error(error) from None
        try:
            text = self._adapter.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
            if self.secrets:
                dumped = self._adapter.dump_python(value, by_alias=True, round_trip=True, warnings=False)
                text = to_json(reveal(from_json(text), dumped))
            data = from_json(_check_size(text))
            if text.count(b"{") + text.count(b"[") > MAX_NESTING or b"Infinity" in text or b"NaN" in text:
                check_json(data)
            if (arrived := self._parse(text)) != value:
                raise InvalidInput(
                    f"{_difference(value, arrived)} would arrive changed. "
                    "Use types that survive JSON: no infinities, subclasses, or untyped tuples or secrets"
                )
        except ValidationError as error:
            raise InvalidInput(
                f"{self._what} cannot be sent: in JSON, which has no infinity or NaN, it no longer fits its model "
                f"({summarise(error)})."
            ) from None
        except Exception as error:
            raise InvalidInput(f"{self._what} cannot be sent: {describe(error)}.") from None
        return data

    def decode(self, data: Json) -> T:
        try:
            return self._parse(_check_size(to_json(data)))
        except Exception as error:
            raise InvalidInput(scrub(str(self._validation_error(error)), data, self.secrets)) from None

    def normalise(self, data: Json) -> Json:
        """Validate external JSON and fill in its defaults once, so that every later reader sees the same value."""
        return self.encode(self.decode(data))

    def _parse(self, text: bytes) -> T:
        value: T = self._adapter.validator.validate_json(text, by_alias=True, by_name=True)
        return value

    def _validation_error(self, error: Exception) -> InvalidInput:
        why = summarise(error) if isinstance(error, ValidationError) else describe(error)
        return InvalidInput(f"{self._what} does not fit {self._name}: {why}.")


def _check_size(text: bytes) -> bytes:
    if len(text) > MAX_PAYLOAD:
        raise InvalidInput(
            f"it is {len(text):,} bytes of JSON and the limit is {MAX_PAYLOAD:,}. "
            "Store it elsewhere and send a reference"
        )
    return text


def _difference(sent: object, arrived: object) -> str:
    if type(sent) is type(arrived):
        for name, value in getattr(sent, "__dict__", {}).items():
            if getattr(arrived, name, None) != value:
                return f"field {name!r}"
    return f"this {type(sent).__name__}"
