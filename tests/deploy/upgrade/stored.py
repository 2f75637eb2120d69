"""Whether what the released version stored, or printed, is still all there in the working tree."""

import json
from functools import cache

import msgspec

# Fields that the working tree drops on purpose, each as the end of its path, such as "head.check_at" or
# "calls.attempts". Say beside each why a run that was stored with it still ends properly.
RETIRED = (
    # It asked for a run's event to be published twice, in case of a crash. An orchestrator that is stopped with
    # SIGTERM has published the first copy.
    "head.announce_at",
)


@cache
def type_of(kind):
    """How the working tree reads that kind of document. Only here do these tests reach past the public API."""
    from sagaflow.core.inbox import Record
    from sagaflow.core.protocol.head import Head
    from sagaflow.core.protocol.state import Entry

    return {"head": Head, "entry": Entry, "record": Record}[kind]


def load_and_dump(kind, document):
    return with_defaults(msgspec.json.decode(json.dumps(document), type=type_of(kind)))


def with_defaults(value):
    """Its JSON, with the fields that hold their defaults too."""
    if isinstance(value, msgspec.Struct):
        return {**msgspec.to_builtins(value), **with_defaults(msgspec.structs.asdict(value))}
    if isinstance(value, dict):
        return {key: with_defaults(item) for key, item in value.items()}
    return [*map(with_defaults, value)] if isinstance(value, list | tuple) else msgspec.to_builtins(value)


def read_documents(site):
    queries = {
        "head": "SELECT head FROM sagaflow.runs",
        "entry": "SELECT entry FROM sagaflow.journal",
        "record": "SELECT record FROM sagaflow.inbox",
    }
    return [(kind, json.loads(text)) for kind, query in queries.items() for (text,) in site.sql(query)]


def losses(old, new, path, ignoring=()):
    """Describe each key and value of `old` that `new` lacks or has changed. Only added keys are allowed."""
    if any(f".{path}".endswith(f".{ending}") for ending in ignoring):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from losses(value, new.get(key, "<missing>"), f"{path}.{key}", ignoring)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for one, other in zip(old, new, strict=True):
            yield from losses(one, other, path, ignoring)
    elif old != new:
        yield f"{path} was {old!r} and is {new!r}"


def lost_in_loading(documents):
    return sorted({loss for kind, old in documents for loss in losses(old, load_and_dump(kind, old), kind, RETIRED)})
