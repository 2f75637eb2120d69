import pytest

from sagaflow import Signal
from sagaflow.process.backends import transport_for_client
from tests.dashboard.support import STOPS, Page, look, shows, stop_runs
from tests.site import A, B, Order, Shop, always, blank


@pytest.mark.embedded_too
async def test_retry_records_who_and_why(site, web):
    await stop_runs(site, "r")
    page = await look(web, "/run", id="r")
    assert list(page.forms) == ["Retry", "Cancel", "Abandon"]
    await page.press(web, "Retry", why="the bank is back")
    done = await shows(web, "r completed", "/run", id="r")
    assert "the bank is back by ada" in done.text
    assert done.forms == {}


async def test_a_form_from_an_earlier_stop_is_refused(site, web):
    shop = await stop_runs(site, "r")
    shop.on["b"] = always()
    stale = await look(web, "/run", id="r")
    await stale.press(web, "Retry")
    await shows(web, "Stop 2", "/run", id="r")
    assert (await stale.press(web, "Abandon")).code == 409
    assert (await web.post("/run?id=r", data={"verb": "abandon"})).status_code == 400
    assert "Stop 2" in (await look(web, "/run", id="r")).text


async def test_resolve_takes_the_result_of_a_step_in_doubt(site, web):
    shop = Shop()
    shop.on["b"] = always(ConnectionError("lost"))
    await site.run(STOPS, shop)
    await site.finish(STOPS, id="r")
    page = await look(web, "/run", id="r")
    bad = await page.press(web, "Resolve as done", result="{n: 1}")
    assert (bad.code, "is not JSON" in bad.text) == (400, True)
    mistyped = await page.press(web, "Resolve as done", result='{"n": 1, "txet": "paid"}')
    assert (mistyped.code, "Did you mean text?" in mistyped.text) == (400, True)
    await page.press(web, "Resolve as done", result='{"n": 4711}')
    await (await look(web, "/run", id="r")).press(web, "Retry")
    assert '"n": 4711' in (await shows(web, "r completed", "/run", id="r")).text


async def test_a_waiting_run_takes_a_signal_or_a_cancel(site, web):
    waits = blank().step(A).wait(Signal("approval", int)).step(B)
    await site.run(waits, Shop())
    for id, button, fields, ending in [
        ("s", "Send signal", {"result": "7"}, "completed"),
        ("c", "Cancel", {}, "compensated"),
    ]:
        await site.client.start(waits, Order(), id=id)
        await (await shows(web, 'For signal "approval"', "/run", id=id)).press(web, button, **fields)
        await shows(web, f"{id} {ending}", "/run", id=id)


async def test_no_cancel_is_offered_past_the_pivot(site, web):
    waits = blank().pivot(A).wait(Signal("approval", int))
    await site.run(waits, Shop())
    await site.client.start(waits, Order(), id="r")
    assert list((await shows(web, 'For signal "approval"', "/run", id="r")).forms) == ["Send signal"]


@pytest.mark.embedded_too
async def test_bulk_retry_is_confirmed_and_audited_and_leaves_later_runs_alone(site, web):
    shop = await stop_runs(site, "r1", "r2")
    link = (await look(web, "/")).link("/retry")
    question = await look(web, link)
    assert "Retry 2 stopped runs?" in question.text
    assert Page(await web.post(link)).code == 400
    shop.on["b"] = always()
    await site.finish(STOPS, id="later")
    del shop.on["b"]
    await question.press(web, "Retry them", why="mended")
    assert "adaretry 2 runs" in (await shows(web, "2 applied, 0 refused", "/audit")).text
    for id, status in [("r1", "completed"), ("r2", "completed"), ("later", "stopped")]:
        await shows(web, f"{id} {status}", "/run", id=id)


@pytest.mark.embedded_too
async def test_a_dead_letter_is_replayed_and_discarded_and_its_body_is_not_shown(site, web):
    await stop_runs(site)
    transport = transport_for_client(site.settings)
    await transport.open()
    site.stack.push_async_callback(transport.close)
    await transport.publish(site.topology.commands(A.contract, False), b"hunter2")
    page = await shows(web, "Unreadable message", "/dead-letters")
    assert "hunter2" not in page.html
    await shows(web, "could not be used: 1", "/")
    assert (await page.press(web, "Replay")).code == 200
    await (await shows(web, "Unreadable message", "/dead-letters")).press(web, "Discard", why="rubbish")
    await shows(web, "There are no dead letters", "/dead-letters")
    assert (await page.press(web, "Discard")).code == 404
    trail = (await look(web, "/audit")).text
    assert "adareplay dead letters" in trail
    assert "rubbish 1 done" in trail
