"""Secrets reach their handlers intact, and appear nowhere that a person looks."""

import dataclasses
import logging

import pytest
from pydantic import BaseModel, Field, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

from sagaflow import InvalidInput, Participant, Retry, Saga, Step
from sagaflow.core.protocol.secrets import mask
from sagaflow.core.values.codec import Codec
from sagaflow.ops.detail import load_detail


@dataclasses.dataclass
class Key:
    material: SecretBytes


class Token(RootModel[SecretStr]):
    pass


class Login(BaseModel):
    user: str
    password: SecretStr = Field(alias="pass")
    pin: Secret[int] | None = None
    spare: dict[str, list[SecretStr]] = {}
    keys: tuple[Key, ...] = ()
    token: Token | None = None
    deputy: "Login | None" = None


LOGIN = Login.model_validate(
    {
        "user": "ops",
        "pass": "hunter2",
        "pin": 918273,
        "spare": {"old": ["hunter3"]},
        "keys": [{"material": b"hunter4"}],
        "token": "hunter5",
        "deputy": {"user": "second", "pass": "hunter6"},
    }
)


def is_hidden(text):
    return "hunter" not in text and "918273" not in text


@pytest.mark.parametrize(
    ("model", "value"), [(Login, LOGIN), (SecretStr, SecretStr("hunter2")), (list[Login], [LOGIN])]
)
def test_secret_at_any_depth_arrives_equal_and_is_masked(model, value):
    codec = Codec(model, "It")
    data, meta = codec.encode(value)
    assert codec.decode(data, meta) == value and not is_hidden(str(data))
    assert is_hidden(str(mask(data, codec.secrets)))


def test_secret_that_no_type_declares_is_refused_since_it_could_not_be_masked():
    with pytest.raises(InvalidInput, match="password: it is a SecretStr"):
        Codec(dict, "It").encode({"password": SecretStr("hunter2")})


@pytest.mark.both_modes
async def test_run_shows_no_secret_even_where_its_handler_quotes_one(site, console, caplog, mode):
    seen, shop = [], Participant("shop")
    issue, use = Step("shop.issue", Login, Login, keep="harmless"), Step("shop.use", Login, keep="harmless")

    @shop.action(issue)
    async def echo(cmd, ctx):
        return cmd

    @shop.action(use)
    async def blab(cmd, ctx):
        seen.append(cmd)
        raise ConnectionError(f"refused {cmd.password.get_secret_value()} and {cmd.pin.get_secret_value()}")

    order = Saga("order", Login, mode=mode, retry=Retry(attempts=1)).step(issue).step(use, lambda run: run[issue])
    await site.run(order, shop)
    with caplog.at_level(logging.DEBUG, "sagaflow"):
        run = await site.finish(order, LOGIN)
        await site.client.handle(order, run.id).act("settle", stop=run.stops)
    assert seen == [LOGIN] and run[issue] == LOGIN
    shown = to_json(await load_detail((await console()).runs, run.id)).decode()
    assert '"user":"ops"' in shown and "refused ********** and **********" in shown
    assert is_hidden(shown) and "handler raised" in caplog.text and is_hidden(caplog.text)
