"""A user's type, with the pydantic objects that write and read it."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, from_json, to_json

from sagaflow.core.protocol.payload import Meta
from sagaflow.core.protocol.secrets import reveal, secret_names
from sagaflow.core.values import guards, python_types
from sagaflow.core.values.fingerprints import name_part
from sagaflow.core.values.guards import Reading
from sagaflow.core.values.readers import Checks, ReaderOptions, build_coercer, build_reader
from sagaflow.core.values.schema import Node, Survey
from sagaflow.core.values.unset import without_unset

T = TypeVar("T")


class Adapter(Generic[T]):
    def __init__(self, kind: type[T] | None) -> None:
        self.name = getattr(kind, "__name__", repr(kind))
        self.secrets = secret_names(kind)
        self._pydantic: TypeAdapter[T] = TypeAdapter(cast("type[T]", kind))
        self._readers: dict[tuple[Any, ...], SchemaValidator] = {}

    @cached_property
    def _schema(self) -> Node:
        # This is put off until first use, because a model may refer to classes that are defined after its step.
        return dict(self._pydantic.core_schema)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self._schema)

    @cached_property
    def _coercer(self) -> Any:
        return build_coercer(self._schema) if self.survey.validators else self._pydantic.validator

    def coerce(self, value: object) -> T:
        """Validate a new Python value, such as a dict or a number."""
        return cast(T, self._coercer.validate_python(value))

    def to_json(self, value: T) -> bytes:
        text = self._pydantic.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        return to_json(reveal(from_json(text), self.to_python(value))) if self.secrets else text

    def to_python(self, value: T, *, exclude_unset: bool = False) -> Any:
        serializer = self._pydantic.serializer
        return serializer.to_python(value, by_alias=True, round_trip=True, exclude_unset=exclude_unset, warnings=False)

    def read(self, text: bytes, meta: Meta, checks: Checks, reading: Reading | None = None) -> T:
        """Pass a `reading` to excuse some validators."""
        try:
            return self._read(text, meta, checks, reading)
        except Exception:
            # Validators never see a default when a model is built, and some count the fields that are set. If they
            # accept the value without its unset fields, they have no objection to the value itself.
            if not (meta.unset and self.survey.validators and self.read_set_fields(text, meta, checks, reading)):
                raise
        excusing = replace(
            reading or Reading(checks is not Checks.ALL), excused=self.survey.validators, objectors=set()
        )
        return self._read(text, meta, checks, excusing)

    def read_set_fields(self, text: bytes, meta: Meta, checks: Checks, reading: Reading | None = None) -> list[T]:
        """The value as it reads without its unset fields, in a list that is empty if it is refused."""
        try:
            return [self._read(to_json(without_unset(from_json(text), meta.unset or {})), meta, checks, reading)]
        except Exception:
            return []

    def ignored_keys(self, text: bytes, meta: Meta, checks: Checks) -> set[str]:
        """The names of the keys that are left for pydantic to ignore, once validators have taken theirs out."""
        try:
            self._read(text, meta, checks, None, extra="forbid")
        except ValidationError as error:
            faults = error.errors(include_url=False, include_input=False, include_context=False)
            return {str(fault["loc"][-1]) for fault in faults if fault["type"] == "extra_forbidden"}
        except Exception:
            pass
        return set()

    def _read(self, text: bytes, meta: Meta, checks: Checks, reading: Reading | None, extra: Any = None) -> T:
        options = checks, reading is not None, meta.skip, bool(meta.types)
        if (reader := self._readers.get(options)) is None:
            reader = self._readers[options] = build_reader(self._schema, self.survey, ReaderOptions(*options))
        reading = reading or Reading(checks is not Checks.ALL)
        reading.skipped = self._skipped(meta) if meta.skip else ()
        token = guards.current.set(reading)
        try:
            if meta.types:
                data = python_types.read(from_json(text), meta.types)
                return cast(T, reader.validate_python(data, extra=extra, by_alias=True, by_name=False))
            return cast(T, reader.validate_json(text, extra=extra, by_alias=True, by_name=False))
        finally:
            guards.current.reset(token)

    def _skipped(self, meta: Meta) -> set[str]:
        """A validator that the sender did not have is run, unless it may be one of the sender's under a new name."""
        if meta.skip == "defaults":
            return set()
        ours, theirs = set(self.survey.validators), set(map(name_part, meta.passed or ()))
        if theirs.issubset(map(name_part, ours)):
            ours = {validator for validator in ours if name_part(validator) in theirs}
        return ours if meta.skip == "all_validators" else ours - self.survey.sees_raw_fields
