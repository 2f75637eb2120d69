"""Building the validators with which a model's JSON is read. Each is the model's own schema, with a few changes.

A model's own validator is written for new input. It does not read what the model writes under a serialization alias,
and it would judge a stored value afresh each time.
"""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import wraps
from typing import Any

from pydantic_core import PydanticSerializationError, PydanticUseDefault, SchemaValidator, to_jsonable_python

from sagaflow.core.values.reading import guard, is_pydantics
from sagaflow.core.values.schema import (
    FIELD_LISTS,
    RECORDS,
    Node,
    Survey,
    declared_paths,
    fields_of,
    inside_validators,
    map_children,
    post_init_of,
    stored_paths,
    written_key,
)


class Checks(Enum):
    """Which of a model's constraints a reader enforces."""

    ALL = auto()
    """For a new value."""
    TIMELESS = auto()
    """All but "in the future" and "in the past". For a stored value that is about to be acted on."""
    TYPES = auto()
    """None but the types of the fields. For a value that has been accepted, and so must be readable."""


_CONSTRAINTS = frozenset(
    {
        *("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "tz_constraint", "version"),
        *("min_length", "max_length", "str_min_length", "str_max_length", "pattern", "allowed_schemes", "strict"),
    }
)
_FORBID = ("extra_behavior", "forbid")
_JSON_TYPES = ("str", "int", "float", "bool")


def build_reader(schema: Node, survey: Survey, checks: Checks, *, skips_validators: bool) -> SchemaValidator:
    # A validator that is given raw data passes it on as Python objects. Strict types would then refuse their own JSON.
    relaxes_types = survey.has_raw_validators or skips_validators

    def rewrite(node: Node) -> Node:
        node = map_children(node, rewrite)
        kind = node.get("type", "")
        if checks is not Checks.ALL:
            node.pop("now_op", None)
        if checks is Checks.TYPES:
            node = _without_constraints(node)
        if relaxes_types and kind not in _JSON_TYPES:
            node["strict"] = False
        if relaxes_types and "keys_schema" in node:
            node["keys_schema"] = node["keys_schema"] | {"strict": False}
        if kind == "model" and (skips_validators or checks is Checks.TYPES):
            node["custom_init"] = False  # A model's own `__init__` would validate with the model's own validator.

        if kind in FIELD_LISTS:
            _add_aliases(node, is_new=checks is Checks.ALL)
        elif kind == "tagged-union":
            _add_tags(node, survey)
        elif kind == "literal":
            return _with_enum_values(node)
        elif kind == "default" and skips_validators and not node.get("validate_default"):
            _spare_default(node)
        elif kind.startswith("function-") and (checks is Checks.TYPES or not is_pydantics(_function_of(node))):
            _add_guard(node)
        elif post_init := post_init_of(node):
            return _post_init_as_validator(node, post_init)
        return node

    # By default, pydantic would reuse each model's own validator, and ignore the changes.
    return SchemaValidator(rewrite(schema), _use_prebuilt=False)


def _without_constraints(node: Node) -> Node:
    node = {key: part for key, part in node.items() if key not in _CONSTRAINTS and (key, part) != _FORBID}
    if config := node.get("config"):
        node["config"] = {key: part for key, part in config.items() if key not in _CONSTRAINTS}
        if config.get("extra_fields_behavior") == "forbid":
            node["config"]["extra_fields_behavior"] = "ignore"
    return node


def _add_aliases(node: Node, *, is_new: bool) -> None:
    fields = fields_of(node)
    written_keys = {written_key(name, field) for name, field in fields.items()}
    for name, field in fields.items():
        paths = stored_paths(name, field, written_keys)
        paths = [*declared_paths(name, field), paths[0]] if is_new else paths
        if "validation_alias" in field or any(path != [name] for path in paths):
            field["validation_alias"] = [path for index, path in enumerate(paths) if path not in paths[:index]]


def _add_tags(node: Node, survey: Survey) -> None:
    """Let a discriminated union find its tag as that is written: under an alias, and as an enum's value."""
    node["choices"] |= {tag.value: choice for tag, choice in node["choices"].items() if isinstance(tag, Enum)}
    if not callable(paths := node["discriminator"]):
        paths = [[paths]] if isinstance(paths, str) else paths if isinstance(paths[0], list) else [paths]
        written = [[field.keys[0]] for field in survey.all_fields if [field.name] in paths]
        node["discriminator"] = paths + [path for path in written if path not in paths]


def _with_enum_values(node: Node) -> Node:
    """A `Literal` of an enum's member is written as the member's value, which pydantic does not read back."""
    members = [member for member in node["expected"] if isinstance(member, Enum) and member != member.value]
    if not members:
        return node
    return _wrapped(node, "before", lambda value: next((m for m in members if m.value == value), value))


def _spare_default(node: Node) -> None:
    """Pydantic does not validate a default, so a field's default need not fit the field."""

    def use_default(value: Any) -> Any:
        if type(value) is type(written) and value == written:
            raise PydanticUseDefault
        return value

    with suppress(KeyError, PydanticSerializationError):
        written = to_jsonable_python(node["default"])
        node["schema"] = _wrapped(node["schema"], "before", use_default)


def _function_of(node: Node) -> Any:
    return node["function"]["function"]


def _add_guard(node: Node) -> None:
    mode = node["type"].removeprefix("function-")
    sees_raw_fields = mode in ("before", "wrap") and inside_validators(node)["type"] in (*FIELD_LISTS, *RECORDS)
    node["function"] = node["function"] | {"function": guard(_function_of(node), mode, sees_raw_fields=sees_raw_fields)}


def _post_init_as_validator(node: Node, post_init: Callable[..., Any]) -> Node:
    """People check and change values there too, so it needs the same guard."""
    arguments = [None] if node["type"] == "model" else []

    @wraps(post_init)
    def call(value: Any) -> Any:
        post_init(value, *arguments)
        return value

    del node["post_init"]
    return _wrapped(node, "after", guard(call, "after", sees_raw_fields=False))


def _wrapped(node: Node, mode: str, function: Callable[[Any], Any]) -> Node:
    inner = {key: part for key, part in node.items() if key != "ref"}
    outer = {"type": f"function-{mode}", "function": {"type": "no-info", "function": function}, "schema": inner}
    return outer | ({"ref": node["ref"]} if "ref" in node else {})
