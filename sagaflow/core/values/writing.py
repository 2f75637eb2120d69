"""Finding a way to write a value that reads back as the same value."""

from collections.abc import Collection
from itertools import product
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_META, MAX_NESTING, MAX_PAYLOAD, describe
from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta, Skip, check_json
from sagaflow.core.values import python_types
from sagaflow.core.values.misfits import Misfit, Unwritable, compare
from sagaflow.core.values.model import Model
from sagaflow.core.values.places import find_unset
from sagaflow.core.values.readers import Checks
from sagaflow.core.values.reading import Reading

_SKIPS: tuple[Skip | None, ...] = (None, "field_validators", "all_validators")
_WAYS = list(product(_SKIPS, (False, True)))
"""Which validators a reader skips, and whether Python types are recorded. Nearly every value takes the first way."""


def write(model: Model[Any], value: Any, excused: Collection[str]) -> Encoded:
    """Raises `Misfit` with the fault of the last way, since each way removes one possible cause of the one before."""
    misfit: Misfit | None = None
    for skip, with_types in _WAYS:
        try:
            text, types = _dump(model, value, with_types=with_types)
            data = _parse(text)
            meta = _describe(model, value, data, types, skip)
            _read_back(model, value, text, meta or NO_META, excused)
        except Misfit as error:
            if not isinstance(error, Unwritable) or isinstance(misfit, Unwritable | None):
                misfit = error
        else:
            return Encoded(data, meta)
    assert misfit
    raise misfit


def _dump(model: Model[Any], value: Any, *, with_types: bool) -> tuple[bytes, dict[str, str] | None]:
    try:
        if not with_types:
            return model.to_json(value), None
        data, types = python_types.write(model.to_python(value))
        return to_json(data), types or None
    except Misfit:
        raise
    except Exception as error:
        raise Unwritable([], describe(error)) from None


def _parse(text: bytes) -> Json:
    check_size(text)
    try:
        data = from_json(text)
        if text.count(b"{") + text.count(b"[") > MAX_NESTING or b"Infinity" in text or b"NaN" in text:
            check_json(data)
    except ValueError as error:
        raise Misfit([], str(error)) from None
    return data


def _read_back(model: Model[Any], value: Any, text: bytes, meta: Meta, excused: Collection[str]) -> None:
    try:
        arrived = model.read(text, meta, Checks.TIMELESS, Reading(True, meta.skip, excused))
        compare(model.survey, value, arrived, [])
    except Misfit:
        raise
    except ValidationError as error:
        raise Misfit.from_refusal(model.survey, error) from None
    except Exception as error:
        raise Misfit([], f"reading it back raised {describe(error)}") from None


def _describe(
    model: Model[Any], value: Any, data: Json, types: dict[str, str] | None, skip: Skip | None
) -> Meta | None:
    survey = model.survey
    unset = find_unset(survey, value, data) if survey.has_defaults else None
    if not (unset or survey.validators or model.secrets or types or skip):
        return None
    meta = Meta(unset or None, types, survey.validators or None, skip, sorted(model.secrets) or None)
    if len(unset or ()) + len(types or ()) > 1 and (size := len(to_json(meta))) > MAX_META:
        cause = f"listing its unset fields and its types takes {size:,} bytes, and the limit is {MAX_META:,}"
        raise InvalidInput(f"{cause}. Store it elsewhere and send a reference")
    return meta


def check_size(text: bytes) -> bytes:
    if len(text) > MAX_PAYLOAD:
        raise InvalidInput(
            f"it is {len(text):,} bytes of JSON and the limit is {MAX_PAYLOAD:,}. "
            "Store it elsewhere and send a reference"
        )
    return text
