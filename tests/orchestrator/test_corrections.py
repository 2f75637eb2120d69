"""A retry with a corrected input, and a signal that loses, from the client to the handler."""

import asyncio

import pytest

from sagaflow import App, Failed, Refused, Retry, Signal, TryAgain
from sagaflow.testing import Harness
from tests.site import A, B, C, Order, Shop, blank, saga


def picky(error):
    def hook(cmd, ctx):
        if cmd.text != "right":
            raise error

    return hook


@pytest.mark.both_modes
@pytest.mark.parametrize("error", [Failed("no such street"), TryAgain()], ids=["failed", "errored"])
async def test_step_past_the_pivot_is_done_with_its_corrected_input_under_a_new_key(site, error):
    shop, order = Shop(), blank(retry=Retry(attempts=1)).pivot(A).step(B, retry=Retry(attempts=1)).step(C)
    shop.on["b"] = picky(error)
    await site.run(order, shop)
    handle = await site.client.start(order, Order(text="wrong"))
    await handle.act("retry", stop=(await handle.wait(20)).stops, input=Order(text="right"))
    run = await handle.wait(20)
    assert (run.status, run[B].text, run[C].text, len(set(shop.keys_of("b")))) == ("completed", "right", "wrong", 2)


async def test_child_that_has_rolled_back_is_started_again_with_the_corrected_input():
    shop, child = Shop(), saga("child", steps=[B])
    shop.on["b"], order = picky(Failed()), blank(on_failure="stop").step(child)
    async with Harness(App(sagas=[order, child], participants=[shop.participant])) as h:
        handle = await h.start(order, Order())
        first = (await handle.wait()).children["child"]
        run = await h.retry(handle, input={"text": "right"})
        assert (run.status, run.children["child"] != first) == ("completed", True)
        h.check_promises()


async def test_of_people_who_answer_one_wait_at_once_all_but_one_are_told_who_came_first(site):
    vote = Signal("vote", int)
    order = blank().wait(vote)
    for _ in range(2):
        await site.run(order)
    handle = await site.client.start(order, Order())
    answers = await asyncio.gather(*(handle.signal(vote, n, by=f"voter-{n}") for n in range(6)), return_exceptions=True)
    winner = (await handle.wait(20))[vote]
    losers = [answer for n, answer in enumerate(answers) if n != winner]
    assert all(isinstance(answer, Refused) and f"from voter-{winner}" in str(answer) for answer in losers)
    assert answers[winner].status == "completed"
