"""Building the validators with which a model's JSON is read. Each is the model's own schema, with a few changes.

A model's own validator is written for new input. It does not read what the model writes under a serialization alias,
and it would judge a stored value afresh each time.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, PydanticUseDefault, SchemaValidator, to_jsonable_python

from sagaflow.core.protocol.payload import Skip
from sagaflow.core.values.guards import guard
from sagaflow.core.values.schema import (
    FIELD_LISTS,
    RAW_VALIDATORS,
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
_CONVERTERS = ("function-after", "function-wrap")
_JSON_TYPES = ("str", "int", "float", "bool")


class ReaderOptions(NamedTuple):
    checks: Checks
    is_lenient: bool = False
    """It lets the current `Reading` excuse validators. With `Checks.TYPES` it also drops the constraints."""
    skip: Skip | None = None
    takes_python: bool = False
    """It is given Python objects in place of JSON."""


def build_reader(schema: Node, survey: Survey, options: ReaderOptions) -> SchemaValidator:
    node = _Rewriter(survey, options).rewrite(schema)
    if options.is_lenient and node["type"] == "definitions":
        node["definitions"] += _Rewriter(survey, options).strict_twin().rewrite(schema)["definitions"]
    # By default, pydantic would reuse each model's own validator, and ignore the changes.
    return SchemaValidator(node, _use_prebuilt=False)


def build_coercer(schema: Node) -> SchemaValidator:
    """The model's own validator, except that it does not run a class's validators on its instances again."""

    def rewrite(node: Node) -> Node:
        node = map_children(node, rewrite)
        if "ref" not in node or (inner := inside_validators(node))["type"] != "model":
            return node
        return _wrapped(node, "wrap", lambda value, handler: value if type(value) is inner["cls"] else handler(value))

    return SchemaValidator(rewrite(schema), _use_prebuilt=False)


@dataclass(frozen=True)
class _Rewriter:
    survey: Survey
    options: ReaderOptions
    ref_suffix: str = ""
    is_under_raw_validator: bool = False
    """Such a validator passes its data on as Python objects. A strict type would then refuse its own JSON."""
    is_under_skipped_validator: bool = False
    """The constraints there are meant for the value as it was before that validator changed it."""

    def strict_twin(self) -> "_Rewriter":
        checks = Checks.TIMELESS if self.options.checks is Checks.TYPES else self.options.checks
        return replace(self, options=self.options._replace(checks=checks, is_lenient=False), ref_suffix=":strict")

    def rewrite(self, original: Node) -> Node:
        options, kind = self.options, original.get("type", "")
        fingerprint = self.survey.fingerprints.get(id(original))
        node = self._adjust(map_children(original, self._inside(kind, fingerprint).rewrite), kind)
        if kind in FIELD_LISTS:
            _add_aliases(node, is_new=options.checks is Checks.ALL)
        elif kind == "tagged-union":
            _add_tags(node, self.survey)
        elif kind == "literal":
            return _with_enum_values(node)
        elif kind == "default" and options.skip and not node.get("validate_default"):
            _exempt_default(node)
        elif kind == "json-or-python" and options.takes_python:
            return _first_of(node, node["python_schema"], node["json_schema"])
        elif kind == "union" and options.is_lenient:
            # A union chooses its member by what the others refuse, so it is lenient only if all of them refuse.
            return _first_of(node, self.strict_twin().rewrite(original), node)
        elif kind.startswith("function-") and (fingerprint or options.checks is Checks.TYPES):
            function, mode = node["function"]["function"], kind.removeprefix("function-")
            guarded = guard(function, fingerprint or "", mode, is_lenient=options.is_lenient)
            node["function"] = node["function"] | {"function": guarded}
        elif fingerprint and (post_init := post_init_of(node)):
            return _post_init_as_validator(node, post_init, fingerprint, is_lenient=options.is_lenient)
        return node

    def _inside(self, kind: str, fingerprint: str | None) -> "_Rewriter":
        # What refers to a shared definition is not known here.
        is_raw = kind in RAW_VALIDATORS or (kind == "definitions" and self.survey.has_raw_validators)
        is_skipped = self.options.skip in ("field_validators", "all_validators") and kind in _CONVERTERS and fingerprint
        return replace(
            self,
            is_under_raw_validator=self.is_under_raw_validator or is_raw,
            is_under_skipped_validator=kind not in RECORDS and bool(self.is_under_skipped_validator or is_skipped),
        )

    def _adjust(self, node: Node, kind: str) -> Node:
        """Change the node's own settings."""
        options = self.options
        if options.checks is not Checks.ALL:
            node.pop("now_op", None)
        if options.checks is Checks.TYPES or (self.is_under_skipped_validator and kind not in RECORDS):
            node = _without_constraints(node)
        if self.is_under_raw_validator or options.skip or options.takes_python:
            node |= {} if kind in _JSON_TYPES else {"strict": False}
            node |= {"keys_schema": node["keys_schema"] | {"strict": False}} if "keys_schema" in node else {}
        if kind == "model" and (options.is_lenient or options.skip == "all_validators"):
            node["custom_init"] = False  # A model's own `__init__` would validate with the model's own validator.
        return node | {key: node[key] + self.ref_suffix for key in ("ref", "schema_ref") if key in node}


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


def _exempt_default(node: Node) -> None:
    """Pydantic does not validate a default, so a field's default need not fit the field."""

    def use_default(value: Any) -> Any:
        if type(value) is type(written) and value == written:
            raise PydanticUseDefault
        return value

    with suppress(KeyError, PydanticSerializationError):
        written = to_jsonable_python(node["default"])
        node["schema"] = _wrapped(node["schema"], "before", use_default)


def _post_init_as_validator(node: Node, post_init: Callable[..., Any], fingerprint: str, *, is_lenient: bool) -> Node:
    """People check and change values there too, so it needs the same guard."""
    arguments = [None] if node["type"] == "model" else []

    def call(value: Any) -> Any:
        post_init(value, *arguments)
        return value

    del node["post_init"]
    return _wrapped(node, "after", guard(call, fingerprint, "after", is_lenient=is_lenient))


def _wrapped(node: Node, mode: str, function: Callable[..., Any]) -> Node:
    outer = {"type": f"function-{mode}", "function": {"type": "no-info", "function": function}}
    return _in_place_of(node, outer | {"schema": _without_ref(node)})


def _first_of(node: Node, *choices: Node) -> Node:
    return _in_place_of(node, {"type": "union", "mode": "left_to_right", "choices": list(map(_without_ref, choices))})


def _in_place_of(old: Node, new: Node) -> Node:
    return new | ({"ref": old["ref"]} if "ref" in old else {})


def _without_ref(node: Node) -> Node:
    return {key: part for key, part in node.items() if key != "ref"}
