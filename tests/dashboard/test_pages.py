import asyncio

import pytest
from pydantic import BaseModel, SecretStr

from chaos.proxy import Proxy
from sagaflow import Failed, Participant, Saga, Step
from sagaflow.dashboard import search
from sagaflow.store.sql.admin import SqlAdminStore
from tests.dashboard.support import STOPS, look, shows, stop_runs, visitor
from tests.site import A, B, C, Order, Shop, always, blank, saga


@pytest.mark.embedded_too
async def test_overview_says_what_is_stuck_and_why(site, web):
    await stop_runs(site, "r1", "r2")
    await site.finish(STOPS)
    page = await look(web, "/")
    for text in ("Stopped2now", "Completed1in 15m", "failed order at shop.b", "card: declined", "UTC: 1 completed"):
        assert text in page.text
    listed = await look(web, page.link("/runs?status=stopped&saga"))
    assert [link for link in listed.links if link.startswith("/run?")] == ["/run?id=r2", "/run?id=r1"]


async def test_visitors_share_the_overviews_queries(site, monkeypatch):
    await stop_runs(site)
    calls, standing = [], SqlAdminStore.standing
    monkeypatch.setattr(SqlAdminStore, "standing", lambda store: calls.append(store) or standing(store))
    web = await visitor(site)
    pages = [*await asyncio.gather(*(look(web, "/") for _ in range(5))), await look(web, "/")]
    assert ({page.code for page in pages}, len(calls)) == ({200}, 1)


async def test_work_with_no_consumer_is_warned_of(site, web):
    await site.run(STOPS)
    await site.client.start(STOPS, Order())
    for path in ("/", "/queues"):
        await shows(web, 'Start a worker for "shop"', path)


async def test_runs_are_shown_while_the_broker_is_down(site):
    await stop_runs(site, "r")
    async with Proxy(site.settings.broker_url) as proxy:
        proxy.refusing = True
        web = await visitor(site, broker_url=proxy.url)
        overview, run = await look(web, "/"), await look(web, "/run", id="r")
        assert "The queues cannot be seen" in overview.text
        assert "order at shop.b" in overview.text
        assert "The queues cannot be seen" in (await look(web, "/queues")).text
        assert (await run.press(web, "Retry")).code == 503
        proxy.refusing = False
        await run.press(web, "Retry")
        await shows(web, "r completed", "/run", id="r")


@pytest.mark.embedded_too
async def test_pages_of_a_search_hold_each_match_once_even_if_they_started_together(site, web, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 2)
    await site.run(STOPS, Shop())
    starts = [site.client.start(STOPS, Order(), id=f"r{n}", labels={"odd": str(n % 2)}) for n in range(14)]
    await asyncio.gather(*starts)
    link, seen = "/runs?labels=odd%3D1&saga=order&newer_than=1h", []
    while link:
        page = await look(web, link)
        seen += [found for found in page.links if found.startswith("/run?")]
        link = next((found for found in page.links if "started_before" in found), None)
    assert sorted(seen) == sorted(f"/run?id=r{n}" for n in range(1, 14, 2))


async def test_a_bad_query_is_explained(site, web):
    await stop_runs(site)
    for path, code, text in [
        ("/runs?status=lost", 400, "'lost' is not a status"),
        ("/runs?older_than=soon", 400, "'soon' is not an age"),
        ("/runs?labels=x", 400, "customer=c7"),
        ("/runs?started_before=nan", 400, "Give a number"),
        ("/runs?saga=%00", 400, "NUL"),
        ("/runs?saga=%ff", 400, "UTF-8"),
        ("/?window=1y", 400, "Choose from 15m"),
        ("/runs?id=nobody", 404, 'There is no run "nobody"'),
    ]:
        page = await look(web, path)
        assert (page.code, text in page.text) == (code, True), page.text


async def test_users_text_stays_text(site, web):
    markup = "<marquee a='\"'>"
    shop = Shop()
    shop.on["b"] = always(Failed(markup))
    await site.run(STOPS, shop)
    for id in (f"../a/{markup}?x=1&y#z%2F+", ".."):
        await site.finish(STOPS, Order(text=markup), id=id, labels={"note": markup})
        for path in ("/", "/runs", "/retry"):
            listing = await look(web, path)
            page = await look(web, listing.link("/run?"))
            assert f"{id} stopped" in page.text
            assert "marquee" not in listing.tags | page.tags
        after = await page.press(web, "Abandon", why=markup)
        assert f"{id} abandoned" in after.text
        assert "marquee" not in after.tags


class Login(BaseModel):
    user: str
    password: SecretStr


async def test_secrets_are_masked(site, web):
    step, vault = Step("vault.echo", Login, Login, keep="It changes nothing."), Participant("vault")

    @vault.action(step)
    async def echo(login, ctx):
        return login

    secret = Saga("secret", Login).step(step)
    await site.run(secret, vault)
    await site.finish(secret, Login(user="visible", password="hunter2"), id="r")
    page = await look(web, "/run", id="r")
    assert page.html.count("visible") == page.html.count("**********") == 3
    assert "hunter2" not in page.html


async def test_diagram_collapses_a_fan_out_and_shows_compensations_and_the_pivot(site, web):
    shop = Shop()
    shop.on["c"] = always()
    child = saga("child", [B])
    wide = blank().each(A, lambda run: [Order(n=n) for n in range(30)]).step(child).pivot(C)
    await site.run(wide, child, shop)
    await site.finish(wide, id="r")
    page = await look(web, "/run", id="r")
    assert page.html.count('class="node ') == 3
    for text in ("each · 30 compensated", "compensation done", "shop.c failed", "pivot", "undo shop.a[29]"):
        assert text in page.text
    assert "Child of r" in (await look(web, page.link("/run?id=r"))).text


async def test_a_run_that_waits_for_a_lock_links_to_its_holder(site, web):
    shop, locking = Shop(), blank().lock(lambda order: "till").step(A)
    shop.hold("a")
    await site.run(locking, shop)
    await site.client.start(locking, Order(), id="first")
    await site.client.start(locking, Order(), id="second")
    assert "/run?id=first" in (await shows(web, "till is held by first", "/run", id="second")).links
