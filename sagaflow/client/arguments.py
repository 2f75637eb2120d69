"""Turning what a caller gives into the fields of a request."""

import getpass
import socket
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel

from sagaflow.core.definition.step import Signal
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.payload import NO_META, Encoded
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import from_model

ANY_JSON: Codec[Any] = Codec(Any, "The input")
_ARGUMENTS = {Verb.RETRY: ("step", "input"), Verb.RESOLVE: ("step", "done", "result"), Verb.SIGNAL: ("step", "result")}


def action(
    verb: Verb | str,
    *,
    stop: int | None = None,
    step: str | None = None,
    done: bool | None = None,
    result: Any = None,
    input: Any = None,
    why: str | None = None,
    by: str | None = None,
) -> dict[str, Any]:
    _check_arguments(verb, step=step, done=done, result=result, input=input)
    if verb == Verb.RETRY and step is not None and input is None:
        raise InvalidInput('"retry" takes a step only to say which one gets the input. Give both, or neither.')
    fields: dict[str, Any] = {"verb": verb, "stop": stop, "step": step, "done": done}
    for name, value in (("result", result), ("input", input)):
        encode = encode_untyped if isinstance(value, Encoded | BaseModel | None) else by_hand
        fields[name], fields[f"{name}_meta"] = encode(value)
    return {**fields, "why": why and clip(why), "by": by or whoami()}


def signal_action(signal: Signal[Any] | str, value: Any, *, by: str | None) -> dict[str, Any]:
    if isinstance(signal, str):
        return action(Verb.SIGNAL, step=signal, result=encode_untyped(value), by=by)
    return action(Verb.SIGNAL, step=signal.name, result=from_model(signal.result.encode(value)), by=by)


def _check_arguments(verb: Verb | str, **arguments: object) -> None:
    if verb not in list(Verb):
        raise InvalidInput(f"{verb!r:.100} is not an action. Use one of: {', '.join(Verb)}.")
    for name, value in arguments.items():
        if value is not None and name not in _ARGUMENTS.get(Verb(verb), ()):
            advice = "To correct a step's input, retry it" if name == "input" else "To say how a step ended, resolve it"
            raise InvalidInput(f'"{verb}" takes no {name}, so nothing would use it. {advice}.')


def encode_untyped(value: object) -> Encoded:
    """Encode a value that has no declared model. It must be JSON data or an instance of a pydantic model."""
    if isinstance(value, Encoded):
        return value
    return (_codec_for(type(value)) if isinstance(value, BaseModel) else ANY_JSON).encode(value)


@lru_cache(256)
def _codec_for(model: type[BaseModel]) -> Codec[Any]:
    return Codec(model, "The value")


def by_hand(value: object, *, ignored: list[str] | None = None) -> Encoded:
    """Encode what a person typed. It is refused if it has a field that nothing uses, other than those in `ignored`."""
    data, meta = ANY_JSON.encode(value)
    return Encoded(data, replace(meta or NO_META, made_by="person", ignored=ignored))


def whoami() -> str:
    user = "unknown"
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"
