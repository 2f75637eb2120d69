"""Describes an app's steps for other languages, as an AsyncAPI document."""

from collections.abc import Hashable, Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from sagaflow.core.definition.app import App
from sagaflow.core.definition.step import Step
from sagaflow.core.protocol.messages import WIRE_VERSION, Command, Reply
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.core.values.schema import written_key
from sagaflow.ops.envelope_schemas import Document, definitions
from sagaflow.transport.declaring import arguments
from sagaflow.transport.topology import Route, Topology

_BINDING_VERSION = "0.3.0"
_OURS = "#/components/schemas/sagaflow."


class _Generator(GenerateJsonSchema):
    def _get_alias_name(self, field: Any, name: str) -> str:
        return written_key(name, field)  # A payload is written under this key, and is also read from it.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Document:
        return {"description": f"JSON Schema cannot describe this: {error_info}."}


def _describe(models: Mapping[Hashable, Any], home: str) -> tuple[dict[Hashable, Document], Document]:
    """Return each model's schema, and the shared definitions, which the schemas expect to find at the path `home`."""
    # pydantic rejects a config for a dataclass, but accepts one for a list of dataclasses and applies it to the
    # items. So each model is wrapped in a list.
    config = ConfigDict(use_attribute_docstrings=True)
    lists, shared = TypeAdapter.json_schemas(
        [(key, "validation", TypeAdapter(list[model], config=config)) for key, model in models.items()],  # type: ignore[valid-type]
        ref_template=f"{home}/{{model}}",
        schema_generator=_Generator,
    )
    return {key: schema["items"] for (key, _), schema in lists.items()}, shared.get("$defs", {})


def _steps_of(app: App) -> list[Step[Any, Any]]:
    """Return the steps that the app's sagas call, wherever they are implemented, and those its participants handle."""
    sources = [stage.source for saga in app.all_sagas() for stage in saga.stages.values()]
    steps = [source for source in sources if isinstance(source, Step)]
    for participant in app.participants.values():
        steps += [step for step in participant.steps if step.contract not in participant.subscriptions]
    return sorted({step.contract: step for step in steps}.values(), key=lambda step: step.contract)


def asyncapi(app: App, title: str, namespace: str) -> Document:
    """Return an AsyncAPI 3 document from the point of view of the participants, which receive commands and reply."""
    topology, steps = Topology(namespace), _steps_of(app)
    models: dict[Hashable, Any] = {}
    for step in steps:
        models |= {(step.contract, "input"): step.input.model, (step.contract, "result"): step.result.model}
    schemas, shared = _describe(models, "#/components/schemas")
    # The prefix keeps these apart from an app's own models.
    shared |= {f"sagaflow.{name}": schema for name, schema in definitions([Command, Reply], _OURS).items()}
    schemas |= {kind: {"$ref": _OURS + kind.__name__} for kind in (Command, Reply)}
    channels: Document = {}
    operations: Document = {}
    for step in steps:
        contract, replies = step.contract, f"{step.contract}.replies"
        messages = _messages(step, schemas)
        channels[replies] = _channel(topology.replies("{saga}", contract), {"reply": messages.pop("reply")})
        channels[replies]["parameters"] = {"saga": {"description": "The `saga` of the command."}}
        lanes = {"do": {"action": messages.pop("action")}, "undo": messages}
        for lane, taken in lanes.items():
            name, route = f"{contract}.{lane}", topology.commands(contract, lane == "undo")
            queue = {"name": route.queue, "durable": True, "arguments": arguments(route, topology.dead)}
            # The AMQP binding describes an exchange or a queue, never both.
            channels[name] = _channel(route, taken) | {"x-queue": queue}
            operations[name] = {
                "action": "receive",
                "channel": {"$ref": f"#/channels/{name}"},
                "bindings": {"amqp": {"ack": True, "deliveryMode": 2, "bindingVersion": _BINDING_VERSION}},
                "reply": {"channel": {"$ref": f"#/channels/{replies}"}},
            }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": title,
            "version": str(WIRE_VERSION),
            "description": "Steps, as their participants see them. A body is one message, or an array of them.",
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"schemas": shared},
    }


def _messages(step: Step[Any, Any], schemas: Mapping[Hashable, Document]) -> Document:
    def message(kind: type, summary: str, *constraints: Document) -> Document:
        return {"summary": summary, "payload": {"allOf": [schemas[kind], _has(contract=step.contract), *constraints]}}

    def carries(field: str, model: object) -> Document:
        schema = schemas[step.contract, field]
        # Null fields are omitted from messages, so a field is required only if its model is an object.
        required = [field] if model is not None and "$ref" in schema else []
        return {"properties": {field: schema}, "required": required}

    input, result = carries("input", step.input.model), carries("result", step.result.model)
    to_run = {"properties": {"settle": {"const": False}}}
    done = {"if": _has(outcome=Outcome.DONE.value, direction=Direction.DO.value), "then": result}
    messages = {
        "action": message(Command, "Do the step.", _has(direction=Direction.DO.value), to_run, input),
        "settle": message(Command, "Do not run it: say what became of it.", _has(settle=True)),
        "reply": message(Reply, "What became of a command.", done),
    }
    if not (step.keep or step.irreversible):
        undo = _has(direction=Direction.UNDO.value)
        messages["compensation"] = message(Command, "Undo the step.", undo, to_run, input, result)
    return messages


def _has(**values: object) -> Document:
    return {"properties": {field: {"const": value} for field, value in values.items()}, "required": list(values)}


def _channel(route: Route, messages: Document) -> Document:
    exchange = {"name": route.exchange, "type": "direct", "durable": True, "autoDelete": False}
    binding = {"is": "routingKey", "exchange": exchange, "bindingVersion": _BINDING_VERSION}
    return {"address": route.key, "messages": messages, "bindings": {"amqp": binding}}
