"""A user's type, with the pydantic machinery that writes and reads it."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, from_json, to_json

from sagaflow.core.protocol.payload import Meta
from sagaflow.core.protocol.secrets import reveal, secret_names
from sagaflow.core.values import python_types, reading
from sagaflow.core.values.places import without_unset
from sagaflow.core.values.readers import Checks, build_reader
from sagaflow.core.values.reading import Reading
from sagaflow.core.values.schema import Survey

T = TypeVar("T")


class Model(Generic[T]):
    def __init__(self, kind: type[T] | None) -> None:
        self.name = getattr(kind, "__name__", repr(kind))
        self.secrets = secret_names(kind)
        self._adapter: TypeAdapter[T] = TypeAdapter(cast("type[T]", kind))
        self._readers: dict[tuple[Checks, bool], SchemaValidator] = {}

    @cached_property
    def survey(self) -> Survey:
        # This is put off until first use, because a model may refer to classes that are defined after its step.
        return Survey(dict(self._adapter.core_schema))

    def validate(self, value: object) -> T:
        """Validate a Python value, exactly as the model does by itself."""
        return cast(T, self._adapter.validator.validate_python(value))

    def to_json(self, value: T) -> bytes:
        text = self._adapter.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        return to_json(reveal(from_json(text), self.to_python(value))) if self.secrets else text

    def to_python(self, value: T, *, exclude_unset: bool = False) -> Any:
        serializer = self._adapter.serializer
        return serializer.to_python(value, by_alias=True, round_trip=True, exclude_unset=exclude_unset, warnings=False)

    def read(self, text: bytes, meta: Meta, checks: Checks, how: Reading) -> T:
        try:
            return self._read(text, meta, checks, how)
        except Exception:
            # Validators never see a default when a model is built, and some count the fields that are set. If they
            # accept the value without its unset fields, they have no objection to the value itself.
            if not (meta.unset and self.survey.validators and self._accepts_set_fields(text, meta, checks, how)):
                raise
        return self._read(text, meta, checks, replace(how, excused=self.survey.validators, refused=set()))

    def _accepts_set_fields(self, text: bytes, meta: Meta, checks: Checks, how: Reading) -> bool:
        try:
            self._read(to_json(without_unset(from_json(text), meta.unset or {})), meta, checks, how)
        except Exception:
            return False
        return True

    def _read(self, text: bytes, meta: Meta, checks: Checks, how: Reading) -> T:
        reader = self._reader(checks, skips_validators=meta.skip is not None)
        token = reading.current.set(how)
        try:
            if meta.types:
                data = python_types.read(from_json(text), meta.types)
                return cast(T, reader.validate_python(data, strict=False, by_alias=True, by_name=False))
            return cast(T, reader.validate_json(text, by_alias=True, by_name=False))
        finally:
            reading.current.reset(token)

    def _reader(self, checks: Checks, *, skips_validators: bool) -> SchemaValidator:
        if (reader := self._readers.get((checks, skips_validators))) is None:
            schema = dict(self._adapter.core_schema)
            reader = build_reader(schema, self.survey, checks, skips_validators=skips_validators)
            self._readers[checks, skips_validators] = reader
        return reader
