"""Encoding and decoding the values of one model."""

from contextlib import suppress
from typing import Any, Generic, TypeVar

from pydantic import PydanticUserError, ValidationError
from pydantic_core import from_json, to_json

from sagaflow.core.protocol.errors import DefinitionError, InvalidInput, summarise
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta
from sagaflow.core.protocol.secrets import scrub
from sagaflow.core.values import python_types
from sagaflow.core.values.adapter import Adapter
from sagaflow.core.values.guards import Reading
from sagaflow.core.values.misfits import Misfit, compare
from sagaflow.core.values.places import Place, places
from sagaflow.core.values.provenance import Provenance
from sagaflow.core.values.readers import Checks
from sagaflow.core.values.unset import restore_unset
from sagaflow.core.values.writing import check_size, write

T = TypeVar("T")


class Codec(Generic[T]):
    """`what` describes the value in the message of the `InvalidInput` that is raised if it does not fit."""

    def __init__(self, model: type[T] | None, what: str) -> None:
        self.model = model
        self.what = what
        try:
            self.adapter = Adapter(model)
        except (PydanticUserError, TypeError) as error:
            raise DefinitionError(
                f"{what} is declared as {model!r}, which pydantic cannot validate. Use a pydantic model."
            ) from error
        self.secrets = self.adapter.secrets

    def encode(self, value: T, provenance: Provenance | None = None) -> Encoded:
        """Pass the provenance of the call that made the value, if that call was given stored values."""
        try:
            survey = self.adapter.survey
            is_instance = type(value) is self.model and type(value) in survey.layouts
            if not is_instance and not (provenance and self._is_handed_on(value, provenance)):
                value = self.adapter.coerce(value)
        except Exception as error:
            raise InvalidInput(self._scrub(self._refusal(error), value)) from None
        try:
            encoded = write(self.adapter, value, provenance.objectors if provenance else ())
            encoded = self._with_remainders(value, encoded, provenance) if provenance else encoded
        except (Misfit, InvalidInput) as error:
            raise InvalidInput(self._scrub(f"{self.what} cannot be sent: {error}.", value)) from None
        if survey.has_unvalidated_classes and not provenance:
            self.decode(*encoded, Checks.ALL)
        return encoded

    def _is_handed_on(self, value: T, provenance: Provenance) -> bool:
        """Whether it is a stored value of this type. Validating that as new could change it, or refuse it."""
        survey = self.adapter.survey
        if survey.validators or survey.has_clock_checks or provenance.remainders:
            with suppress(Misfit):
                return provenance.has_validated(survey, value) and bool(
                    write(self.adapter, value, provenance.objectors)
                )
        return False

    def _with_remainders(self, value: T, encoded: Encoded, provenance: Provenance) -> Encoded:
        if not provenance.remainders:
            return encoded
        whole = provenance.restore(self.adapter.survey, value, copy_of(encoded))
        check_size(to_json(whole.data))
        # A field that changes the value when it is put back was not unknown after all: a validator reads it.
        return whole if self.reads_as(whole, value) else encoded

    def decode(
        self, data: Json, meta: Meta | None = None, checks: Checks = Checks.TYPES, provenance: Provenance | None = None
    ) -> T:
        """Pass a provenance if the value goes to user code that may hand it on."""
        meta = meta or NO_META
        text, value = self._read(data, meta, checks, provenance)
        if provenance:
            provenance.values.append((self.adapter.survey, value))
            for place in self._inexact_places(value, data, text):
                provenance.remember(place, meta)
        if meta.unset and (unsure := restore_unset(self.adapter.survey, value, data, meta.unset)):
            # A field that a validator fills is set only if it is still filled when the unset keys are left out.
            for sparse in self.adapter.read_set_fields(text, meta, Checks.TIMELESS):
                for twin in places(self.adapter.survey, sparse, data):
                    if (found := unsure.get(twin.pointer)) and type(found.value) is type(twin.value):
                        found.value.__pydantic_fields_set__.intersection_update(twin.value.__pydantic_fields_set__)
        return value

    def gaps(self, data: Json, meta: Meta | None, checks: Checks) -> list[Place]:
        """The objects in a payload that lack some of the model's fields, or have others."""
        text, value = self._read(data, meta or NO_META, checks, None)
        inexact = self._inexact_places(value, data, text)
        return [place for place in inexact if place.unknown_keys() or place.missing_fields()]

    def reads_as(self, encoded: Encoded, value: T) -> bool:
        try:
            compare(self.adapter.survey, value, self.decode(*encoded), [])
        except Exception:
            return False
        return True

    def _read(self, data: Json, meta: Meta, checks: Checks, provenance: Provenance | None) -> tuple[bytes, T]:
        try:
            text = check_size(to_json(data))
            try:
                return text, self.adapter.read(text, meta, Checks.TIMELESS if checks is Checks.TYPES else checks)
            except Exception:
                if checks is Checks.ALL or (checks is Checks.TIMELESS and not meta.passed):
                    raise
            lenient = Reading(True, excused=meta.passed or (), excuses_every_refusal=checks is Checks.TYPES)
            value = self.adapter.read(text, meta, checks, lenient)
        except (Exception, SystemExit) as error:
            raise InvalidInput(scrub(self._refusal(error), data, self.secrets.union(meta.secrets or ()))) from None
        if provenance:
            provenance.objectors |= lenient.objectors
        return text, value

    def _inexact_places(self, value: T, data: Json, text: bytes) -> list[Place]:
        """The places to search for unknown or missing fields. There are none if the value writes the same JSON."""
        if not self.adapter.survey.has_records:
            return []
        try:
            is_exact = self.adapter.to_json(value) == text
        except Exception:
            is_exact = False
        return [] if is_exact else places(self.adapter.survey, value, data)

    def _refusal(self, error: BaseException) -> str:
        why = summarise(error) if isinstance(error, ValidationError) else describe(error)
        return f"{self.what} does not fit {self.adapter.name}: {why}."

    def _scrub(self, text: str, value: Any) -> str:
        """A validator's message may quote a secret."""
        with suppress(Exception):
            if self.secrets:
                return scrub(text, python_types.write(self.adapter.to_python(value))[0], self.secrets)
        return text


def copy_of(encoded: Encoded) -> Encoded:
    """A copy whose JSON may be changed. Stored JSON is shared between a run's states and messages."""
    return Encoded(from_json(to_json(encoded.data)), encoded.meta)
