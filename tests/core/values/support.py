from pydantic import BaseModel, create_model

from sagaflow.core.protocol.messages import Start
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.readers import Checks
from tests.core.driver import over_the_wire


def holding(kind, value):
    return create_model("Box", value=(kind, ...))(value=value)


def sent(codec, value):
    """The value's JSON and meta, as the next process finds them in the message."""
    data, meta = codec.encode(value)
    start = over_the_wire(Start(saga="s", id="i", input=data, input_meta=meta))
    return start.input, start.input_meta


def carried(value, model=None, *, reader=None, checks=Checks.TIMELESS):
    """What an action receives. `reader` is the model in its process, if that has another."""
    model = model or type(value)
    return Codec(reader or model, "The value").decode(*sent(Codec(model, "The value"), value), checks)


def fields_set(value):
    """Which fields are set, in every model inside the value."""
    if isinstance(value, BaseModel):
        return value.model_fields_set, {name: fields_set(part) for name, part in value}
    if isinstance(value, dict):
        return {key: fields_set(part) for key, part in value.items()}
    return [fields_set(part) for part in value] if isinstance(value, list | tuple) else None
