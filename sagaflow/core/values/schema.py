"""What a model's pydantic core schema says about it: its fields, their names in JSON, and its validators."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel

from sagaflow.core.values.fingerprints import fingerprint, is_from_pydantic

Node: TypeAlias = dict[str, Any]
"""One level of a core schema."""
Path: TypeAlias = list[str | int]

RECORDS = ("model", "dataclass", "typed-dict")
FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
RAW_VALIDATORS = ("function-before", "function-wrap")
"""They are given the data before pydantic has parsed it."""
_GROUPS = ("steps", "choices", "fields", "definitions")


def map_children(node: Node, function: Callable[[Node], Node]) -> Node:
    """A copy of the node, with the function applied to each schema directly inside it."""

    def visit(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(visit, part))
        return function(part) if isinstance(part, dict) else part

    changed = dict(node)
    for key, part in node.items():
        if key in _GROUPS and isinstance(part, dict):  # Its keys are the user's: names of fields, or a union's tags.
            changed[key] = {name: visit(child) for name, child in part.items()}
        elif key in _GROUPS or key.endswith("schema"):
            changed[key] = visit(part)
    return changed


def all_nodes(node: Node) -> list[Node]:
    found = []

    def visit(child: Node) -> Node:
        found.append(child)
        return map_children(child, visit)

    visit(node)
    return found


def inside_validators(node: Node) -> Node:
    while node["type"] in ("function-before", "function-after", "function-wrap"):
        node = node["schema"]
    return node


def fields_of(node: Node) -> dict[str, Node]:
    """The fields of one of `FIELD_LISTS`, by name."""
    fields = node["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def written_key(name: str, field: Node) -> str:
    return str(field.get("serialization_alias") or name)


def declared_paths(name: str, field: Node) -> list[Path]:
    """Where the model itself looks for a field: under its validation aliases, and then under its name."""
    alias = field.get("validation_alias") or []
    paths = [[alias]] if isinstance(alias, str) else alias if not alias or isinstance(alias[0], list) else [alias]
    return [*paths, [name]]


def stored_paths(name: str, field: Node, written_keys: set[str]) -> list[Path]:
    """Where to look for a field in stored data: where it is written, and then wherever no other field is written."""
    others = [path for path in declared_paths(name, field) if path[0] not in written_keys]
    return [[written_key(name, field)], *others]


def post_init_of(node: Node) -> Callable[..., Any] | None:
    """The user's own `model_post_init` or `__post_init__`, if it takes no arguments but pydantic's."""
    if not node.get("post_init"):
        return None
    if node["type"] == "model":
        function: Callable[..., Any] = getattr(node["cls"], node["post_init"])
        return None if is_from_pydantic(function) else function
    has_init_vars = any(field.get("init_only") for field in inside_validators(node["schema"]).get("fields", ()))
    return None if has_init_vars else node["cls"].__post_init__


def own_function(node: Node) -> Callable[..., Any] | None:
    """The validator that the node calls, unless it is pydantic's. A class's own initialiser counts as one."""
    if node.get("type", "").startswith("function-"):
        return None if is_from_pydantic(function := node["function"]["function"]) else function
    return post_init_of(node) or (node["cls"].__init__ if node.get("custom_init") else None)


class Field(NamedTuple):
    name: str
    keys: tuple[str, ...]
    """The keys that it is read from, in order. It is written under the first."""
    may_hold_records: bool
    is_excluded: bool
    is_always_written: bool


class Layout:
    """The fields of one model, dataclass or TypedDict."""

    def __init__(self, node: Node, *, is_model: bool) -> None:
        self.is_model = is_model
        self.fields = list(_fields(node))
        self.nested = [field for field in self.fields if field.may_hold_records]
        self.names = {field.keys[0]: field.name for field in self.fields}
        """The name of the field that is written under each key."""
        computed = {one.get("alias", one["property_name"]) for one in node.get("computed_fields", ())}
        self.keys = computed.union(*(field.keys for field in self.fields))


class Survey:
    """The facts about a whole schema that the codec needs."""

    def __init__(self, schema: Node) -> None:
        nodes = all_nodes(schema)
        kinds = {node["type"] for node in nodes if "type" in node}
        classes = [node["cls"] for node in nodes if node.get("type") in ("model", "dataclass")]
        self.fingerprints: dict[int, str] = {}
        """Of each node that has an `own_function`, by the node's identity."""
        self.sees_raw_fields: set[str] = set()
        """The validators that are given a whole record before it is parsed. That is where old data is upgraded."""
        self._find_validators(schema, "")
        self.validators = sorted(set(self.fingerprints.values()))
        self.has_records = not kinds.isdisjoint(RECORDS)
        self.has_defaults = "default" in kinds
        self.has_clock_checks = any("now_op" in node for node in nodes)
        self.has_raw_validators = not kinds.isdisjoint(RAW_VALIDATORS)
        self.has_own_equality = any(issubclass(c, BaseModel) and c.__eq__ is not BaseModel.__eq__ for c in classes)
        self.has_unvalidated_classes = any(not hasattr(c, "__pydantic_validator__") for c in classes)
        """Whether it has a dataclass of the standard library, which checks nothing when it is built."""
        self.layouts: dict[type, Layout] = {
            node["cls"]: Layout(inner, is_model=node["type"] == "model")
            for node in nodes
            if node.get("type") in ("model", "dataclass")
            and (inner := inside_validators(node["schema"]))["type"] in FIELD_LISTS
            and not node.get("root_model")
        }
        self.typed_dicts = [Layout(node, is_model=False) for node in nodes if node.get("type") == "typed-dict"]
        self.all_fields = [field for layout in self.layouts.values() for field in layout.fields]

    def _find_validators(self, node: Node, field: str) -> Node:
        field = "" if "ref" in node else field  # A class's own validators are the same wherever it is used.
        if function := own_function(node):
            name = self.fingerprints[id(node)] = fingerprint(function, field)
            if node["type"] in RAW_VALIDATORS and inside_validators(node)["type"] in (*FIELD_LISTS, *RECORDS):
                self.sees_raw_fields.add(name)
        names = {id(one): name for name, one in fields_of(node).items()} if node.get("type") in FIELD_LISTS else {}
        return map_children(node, lambda child: self._find_validators(child, names.get(id(child), field)))


def _fields(node: Node) -> Iterator[Field]:
    fields = fields_of(node)
    written_keys = {written_key(name, field) for name, field in fields.items()}
    for name, field in fields.items():
        keys = tuple(dict.fromkeys(str(path[0]) for path in stored_paths(name, field, written_keys)))
        kinds = {part.get("type") for part in all_nodes(field)}
        is_excluded = bool(field.get("serialization_exclude"))
        is_always_written = not (is_excluded or field.get("serialization_exclude_if") or "missing-sentinel" in kinds)
        yield Field(name, keys, not kinds.isdisjoint((*RECORDS, "definition-ref")), is_excluded, is_always_written)
