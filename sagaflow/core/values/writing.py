"""Finding a way to write a value that reads back as the same value."""

from collections.abc import Collection
from itertools import product
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from sagaflow.core.protocol import structs
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_META, MAX_NESTING, MAX_PAYLOAD, describe
from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta, Skip, check_json
from sagaflow.core.values import python_types
from sagaflow.core.values.adapter import Adapter
from sagaflow.core.values.guards import Reading
from sagaflow.core.values.misfits import Misfit, Objection, Unwritable, compare, refusal
from sagaflow.core.values.readers import Checks
from sagaflow.core.values.unset import find_unset

_SKIPS: tuple[Skip | None, ...] = (None, "defaults", "field_validators", "all_validators")
_WAYS = list(product(_SKIPS, (False, True)))
"""What a reader skips, and whether Python types are recorded. Nearly every value takes the first way."""


def write(adapter: Adapter[Any], value: Any, excused: Collection[str]) -> Encoded:
    """Each way removes one possible cause of failure, so the `Misfit` is that of the last that gave some JSON."""
    misfit: Misfit | None = None
    for skip, with_types in _WAYS:
        try:
            text, types = _dump(adapter, value, with_types=with_types)
            data = _parse(text)
            meta = _meta_for(adapter, value, data, types, skip)
            _read_back(adapter, value, text, meta or NO_META, excused)
        except Misfit as error:
            if not isinstance(error, Unwritable) or isinstance(misfit, Unwritable | None):
                misfit = error
            if isinstance(error, Objection) and skip == "defaults" and with_types:
                break  # A validator refuses the value itself, and not its JSON. Skipping it would bypass a check.
        else:
            return Encoded(data, meta)
    assert misfit
    raise misfit


def _dump(adapter: Adapter[Any], value: Any, *, with_types: bool) -> tuple[bytes, dict[str, str] | None]:
    try:
        if not with_types:
            return adapter.to_json(value), None
        data, types = python_types.write(adapter.to_python(value))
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


def _read_back(adapter: Adapter[Any], value: Any, text: bytes, meta: Meta, excused: Collection[str]) -> None:
    try:
        arrived = adapter.read(text, meta, Checks.TIMELESS, Reading(True, excused=excused) if excused else None)
        compare(adapter.survey, value, arrived, [])
    except Misfit:
        raise
    except ValidationError as error:
        raise refusal(adapter.survey, error) from None
    except Exception as error:
        raise Misfit([], f"reading it back raised {describe(error)}") from None


def _meta_for(
    adapter: Adapter[Any], value: Any, data: Json, types: dict[str, str] | None, skip: Skip | None
) -> Meta | None:
    survey = adapter.survey
    unset = find_unset(survey, value, data) if survey.has_defaults else None
    if not (unset or survey.validators or adapter.secrets or types or skip):
        return None
    meta = Meta(unset or None, types, survey.validators or None, skip, sorted(adapter.secrets) or None)
    if len(unset or ()) + len(types or ()) > 1 and (size := len(structs.to_json(meta))) > MAX_META:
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
