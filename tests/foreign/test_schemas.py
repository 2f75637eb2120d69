import json

import pytest
from jsonschema import Draft202012Validator, ValidationError
from pydantic import BaseModel, Field

from sagaflow import App, Participant, Saga, Step
from sagaflow.ops.asyncapi import asyncapi
from sagaflow.transport.rabbitmq.broker import RabbitMQ
from tests.processes import ROOT, Processes
from tests.site import Shop, always, saga, until

FOLDER = ROOT / "docs/schemas"
app = App(sagas=[saga()])


def published(kind):
    return Draft202012Validator(json.loads((FOLDER / f"{kind}.json").read_text()))


def messages_of(document, exchange, key):
    """Validators for what the document allows on that route."""
    return [
        Draft202012Validator({**message["payload"], "components": document["components"]})
        for channel in document["channels"].values()
        if channel["bindings"]["amqp"]["exchange"]["name"] == exchange and channel["address"] in (key, "{saga}")
        for message in channel["messages"].values()
    ]


def test_published_schemas_are_current(tmp_path):
    with Processes(tmp_path) as processes:
        assert processes.run("schema", "--envelopes", tmp_path / "new").code == 0
    new, old = ({path.name: path.read_text() for path in folder.iterdir()} for folder in (tmp_path / "new", FOLDER))
    assert new == old, "run `sagaflow schema --envelopes docs/schemas`"
    for text in new.values():
        Draft202012Validator.check_schema(json.loads(text))


async def test_real_messages_fit_the_schemas_and_the_asyncapi(site, namespace, monkeypatch):
    sent, publish = [], RabbitMQ.publish

    async def record(self, route, body, *args, **options):
        found = json.loads(body)
        sent.extend((route, envelope) for envelope in (found if isinstance(found, list) else [found]))
        await publish(self, route, body, *args, **options)

    monkeypatch.setattr(RabbitMQ, "publish", record)
    shop, order = Shop(), saga()
    shop.on["c"] = always()
    await site.run(order, shop)
    assert (await site.finish(order)).status == "compensated"
    kinds = {path.stem for path in FOLDER.iterdir()}
    await until(lambda: kinds <= {envelope["type"] for _, envelope in sent})

    document = asyncapi(app, "shop", namespace)
    for route, envelope in sent:
        if envelope["type"] in kinds:
            published(envelope["type"]).validate(envelope)
            with pytest.raises(ValidationError):
                published(envelope["type"]).validate({k: v for k, v in envelope.items() if k != "type"})
        if envelope["type"] in ("command", "reply"):
            (fit,) = [one for one in messages_of(document, route.exchange, route.key) if one.is_valid(envelope)]
            for payload in envelope.keys() & {"input", "result"}:
                assert not fit.is_valid({**envelope, payload: {"n": "many"}})


def test_asyncapi_has_handled_steps_whose_models_share_a_name_with_an_envelope():
    class Command(BaseModel):
        to: str

    send, mail = Step("mail.send", Command, keep="it cannot be unsent"), Participant("mail")
    mail.action(send)(lambda cmd, ctx: None)
    document = asyncapi(App(participants=[mail]), "mail", "ns")
    assert list(document["channels"]["mail.send.undo"]["messages"]) == ["settle"]
    (action,) = messages_of(document, "ns.commands.mail", "do.send")
    faults = {fault.message for fault in action.iter_errors({"input": {}})}
    assert {"'to' is a required property", "'uid' is a required property"} <= faults


def test_asyncapi_names_a_field_as_it_is_sent():
    class Letter(BaseModel):
        to: str = Field(validation_alias="recipient", serialization_alias="sendTo")

    document = asyncapi(App(sagas=[Saga("post", Letter).step(Step("mail.send", Letter))]), "mail", "ns")
    assert document["components"]["schemas"]["Letter"]["required"] == ["sendTo"]


def test_asyncapi_has_the_steps_of_child_sagas():
    child = Saga("child", int).step(Step("count.up", int))
    document = asyncapi(App(sagas=[Saga("parent", int).step(child)]), "parent", "ns")
    assert list(document["operations"]) == ["count.up.do", "count.up.undo"]


def test_command_prints_asyncapi_and_needs_an_app(tmp_path):
    with Processes(tmp_path) as processes:
        bare = processes.start("schema")
        document = processes.run("schema", f"{__name__}:app", "--namespace", "ns").json()
        assert bare.wait() == 2
        assert "Give either an app" in bare.stderr
    assert document["asyncapi"] == "3.0.0"
    assert document["channels"]["shop.a.do"]["x-queue"]["name"] == "ns.do.shop.a"
    for operation in document["operations"].values():
        for reference in (operation["channel"], operation["reply"]["channel"]):
            assert reference["$ref"].removeprefix("#/channels/") in document["channels"]
