"""JSON Schemas of the envelopes that programs in other languages send and receive."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import msgspec
from msgspec.inspect import ListType, Metadata, StructType, Type, UnionType, VarTupleType, type_info

from sagaflow.core.protocol.messages import Answer, Command, Event, Reply, Start
from sagaflow.core.protocol.state import Hop

Document: TypeAlias = dict[str, Any]

_PUBLIC = (Command, Reply, Start, Answer, Event)
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def envelope_schemas() -> dict[str, Document]:
    """Return a self-contained JSON Schema for each public envelope, keyed by the envelope's `type`."""
    schemas = {}
    for kind in _PUBLIC:
        shared = definitions([kind], "#/$defs/")
        own = {"$schema": _DIALECT, **shared.pop(kind.__name__)}
        schemas[kind.__name__.lower()] = own | ({"$defs": shared} if shared else {})
    return schemas


def definitions(kinds: Sequence[type], prefix: str) -> Document:
    """The schemas of these envelopes and of their parts, by name. Each refers to another as `prefix` and its name."""
    _, found = msgspec.json.schema_components(kinds, ref_template=f"{prefix}{{name}}")
    for struct in {struct for kind in kinds for struct in _structs_in(type_info(kind))}:
        properties, notes = found[struct.__name__]["properties"], dict(_field_docstrings(struct))
        for field in msgspec.structs.fields(struct):
            if field.default_factory is not msgspec.NODEFAULT:
                properties[field.name]["default"] = field.default_factory()
            if field.name in notes:
                properties[field.name]["description"] = notes[field.name]
    if Hop.__name__ in found:
        found[Hop.__name__] = {"type": "object", "description": "A choreographed run. Only sagaflow reads it."}
    used = {kind.__name__ for kind in kinds}
    while more := {name for name in found.keys() - used if any(f"{prefix}{name}'" in str(found[u]) for u in used)}:
        used |= more
    return {name: _with_portable_patterns(found[name]) for name in sorted(used)}


def _structs_in(kind: Type) -> Iterator[type[msgspec.Struct]]:
    match kind:
        case StructType():
            yield kind.cls
            parts = [field.type for field in kind.fields]
        case UnionType():
            parts = list(kind.types)
        case ListType() | VarTupleType():
            parts = [kind.item_type]
        case Metadata():
            parts = [kind.type]
        case _:
            parts = []
    for part in parts:
        yield from _structs_in(part)


def _field_docstrings(struct: type) -> Iterator[tuple[str, str]]:
    """Python does not keep the text that follows a field, so it is read from the source."""
    for base in struct.__mro__:
        if base.__module__.startswith("sagaflow."):
            (definition,) = ast.parse(inspect.getsource(base)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        yield name, inspect.cleandoc(text)


def _with_portable_patterns(schema: Any) -> Any:
    r"""JSON Schema spells the end of the text `$`, which in Python is `\Z`."""
    if isinstance(schema, list):
        return [_with_portable_patterns(part) for part in schema]
    if isinstance(schema, dict):
        return {
            key: part.replace(r"\Z", "$") if key == "pattern" else _with_portable_patterns(part)
            for key, part in schema.items()
        }
    return schema
