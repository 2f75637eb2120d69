"""Finding the field in which a value differs from what would arrive, and saying why."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from sagaflow.core.protocol.errors import summarise
from sagaflow.core.values.schema import Path, Survey

_EXCLUDED = "it has exclude=True, so it is never written. Remove that, or make it a SecretStr to keep it out of sight"


class Misfit(Exception):
    """Why a value cannot be sent. Its text never holds the value, which may be private."""

    def __init__(self, path: Sequence[object], cause: str) -> None:
        field = ".".join(map(str, path))[:100]
        super().__init__(f"{field}: {cause}" if field else cause)

    @classmethod
    def at(cls, pointer: str, cause: str) -> Self:
        return cls([key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]], cause)


class Unwritable(Misfit):
    """The value could not be turned into JSON at all."""


class Objection(Misfit):
    """One of the model's own validators refuses the value."""


def refusal(survey: Survey, error: ValidationError) -> Misfit:
    """The misfit of a value whose own JSON the model refuses."""
    excluded = {field.keys[0] for field in survey.all_fields if field.is_excluded}
    faults = error.errors(include_input=False) if error.error_count() < 1000 else []
    for fault in faults:
        if fault["type"] == "missing" and fault["loc"][-1] in excluded:
            return Misfit(fault["loc"], _EXCLUDED)
    if any(fault["type"] in ("value_error", "assertion_error") for fault in faults):
        hint = "A validator that is meant only for new input can ask sagaflow.is_stored()"
        return Objection([], f"{summarise(error).rstrip('.')}. {hint}")
    return Misfit([], summarise(error))


def compare(survey: Survey, sent: Any, arrived: Any, path: Path) -> None:
    """Raise `Misfit` unless the two have the same meaning. That is nearly, but not quite, what `==` says."""
    if not (survey.has_own_equality and _parts(sent)) and sent == arrived:
        return
    if not _is_same_kind(sent, arrived):
        raise Misfit(path, _why_another_type(sent, arrived))
    ours, theirs = _parts(sent), _parts(arrived)
    if isinstance(sent, datetime):
        # In the hour that a zone's clocks repeat, a time is not equal to the same instant in any other zone.
        if (sent.replace(tzinfo=None), sent.utcoffset()) == (arrived.replace(tzinfo=None), arrived.utcoffset()):
            return
    elif ours is not None and theirs is not None and ours.keys() == theirs.keys():
        layout = survey.layouts.get(type(sent))
        excluded = {field.name for field in layout.fields if field.is_excluded} if layout else set()
        for key, part in ours.items():
            if key in excluded and part != theirs[key]:
                raise Misfit([*path, key], _EXCLUDED)
            compare(survey, part, theirs[key], [*path, key])
        return _compare_private(sent, arrived, path) if isinstance(sent, BaseModel) else None
    elif isinstance(sent, Mapping):
        raise Misfit(path, "its keys would arrive changed, since JSON has only text keys. Declare one type for them")
    raise Misfit(path, "it would arrive with another value. Its serializer must write what its validator reads back")


def _is_same_kind(sent: Any, arrived: Any) -> bool:
    if isinstance(sent, BaseModel) and isinstance(arrived, BaseModel):
        return _unparametrised(sent) is _unparametrised(arrived)
    return type(sent) is type(arrived)


def _unparametrised(model: BaseModel) -> type:
    return model.__pydantic_generic_metadata__["origin"] or type(model)


def _why_another_type(sent: Any, arrived: Any) -> str:
    change = f"it is a {type(sent).__name__}, and would arrive as a {type(arrived).__name__}"
    if isinstance(sent, type(arrived)):
        return f"{change}. Declare a union of the subclasses, with a discriminator"
    return f"{change}. Declare its type in the model, in a way that JSON can tell from the others"


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {**{name: getattr(value, name, None) for name in type(value).model_fields}, **(value.model_extra or {})}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    return None if _has_equality(value) else getattr(value, "__dict__", None)


def _has_equality(value: Any) -> bool:
    """An object with no `==` of its own is never equal to a copy."""
    return any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _compare_private(sent: BaseModel, arrived: BaseModel, path: Path) -> None:
    """A private attribute with a factory, such as a lock or the time of loading, belongs to each copy alone."""
    for name, value in (sent.__pydantic_private__ or {}).items():
        declared = type(sent).__private_attributes__.get(name)
        theirs = (arrived.__pydantic_private__ or {}).get(name)
        is_comparable = theirs is None or _has_equality(value)
        if is_comparable and value != theirs and not (declared and declared.default_factory):
            raise Misfit([*path, name], "it is a private attribute, which is never written. Make it a field")
