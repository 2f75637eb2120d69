"""A newcomer's usual mistakes are named in words that say what to do."""

import pytest

from sagaflow import App, DefinitionError, Failed, Participant, Retry, Saga, Step
from sagaflow.testing import Harness

first, last = Step("shop.first", int), Step("shop.last", int, keep="it does nothing")
order = Saga("order", int, retry=Retry(attempts=1)).step(first).step(last)


async def stop_of(saga=order, action=lambda n, ctx: None, compensation=lambda n, result, ctx: None):
    shop = Participant("shop")
    shop.action(first)(action)
    shop.compensation(first)(compensation)
    async with Harness(App(sagas=[saga], participants=[shop])) as h:
        h.stub(last, Failed("no"))
        run = await (await h.start(saga, 1)).wait()
        assert run.status == "stopped"
        return run.failure.message


async def test_transaction_in_a_handler_that_has_none():
    assert "transactional=True" in await stop_of(action=lambda n, ctx: ctx.tx)


@pytest.mark.parametrize("role", ["action", "compensation"])
async def test_failure_that_is_returned_is_not_taken_for_success(role):
    assert "returned Failed. Raise it" in await stop_of(**{role: lambda *_: Failed("no")})


async def test_lock_function_that_expects_the_run():
    locked = Saga("order", int).lock(lambda run: run.input).step(first).step(last)
    assert "key function, which takes the saga's input, raised AttributeError" in await stop_of(locked)


def test_saga_that_is_not_in_a_list():
    with pytest.raises(DefinitionError, match=r"as in sagas=\[\.\.\.\]"):
        App(sagas=order)
