"""The dashboard in real Chromium."""

import asyncio
import shutil
import socket

import pytest
from playwright.async_api import async_playwright, expect

from sagaflow.dashboard import BasicAuth
from sagaflow.dashboard.server import Server
from tests.dashboard.support import STOPS, dashboard_of, stop_runs
from tests.site import always

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=20_000)


@pytest.fixture
async def shop(site):
    shop = await stop_runs(site, "a/../<b>")
    shop.finish = lambda id: site.finish(STOPS, id=id)
    return shop


@pytest.fixture
async def origin(site):
    server = Server(dashboard_of(site, authenticate=BasicAuth({"ada": "secret"})))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        serving = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{port}"
        server.should_exit = True
        await serving


@pytest.fixture
async def page(shop, origin):
    """At the overview. The test fails if the console has an error, or a request leaves the origin."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH. Install it, as .ci/tools does."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(http_credentials={"username": "ada", "password": "secret"})
        faults, requests = [], []
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(origin)
        yield page
        await browser.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(f"{origin}/")] == []


async def test_a_repair_is_clicked_through_and_its_end_arrives_by_itself(shop, page):
    gate = shop.hold("c")
    await page.get_by_role("link", name="See runs").click()
    await page.get_by_role("link", name="a/../<b>").click()
    await expect(page.locator(".node.bad")).to_contain_text("shop.b")
    retry = page.locator("form", has=page.get_by_role("button", name="Retry"))
    await retry.get_by_label("Why").fill("the bank is back")
    await retry.get_by_role("button").click()
    await expect(page.locator("h1")).to_have_text("a/../<b> running")
    await expect(page.locator("#timeline")).to_contain_text("the bank is back by ada")
    await page.locator("summary", has_text="shop.a").click()
    gate.set()
    await expect(page.locator("h1")).to_have_text("a/../<b> completed")
    await expect(page.locator(".node.good")).to_have_count(3)
    await expect(page.locator("details[open]")).to_contain_text("shop.a")


async def test_a_live_update_leaves_a_half_filled_form_alone(shop, page):
    await page.get_by_role("link", name="a/../<b>").click()
    why = page.get_by_label("Why").first
    await why.fill("half a thou")
    shop.on["b"] = always()
    await page.request.post(page.url, form={"verb": "retry", "stop": "1"})
    await expect(page.locator("#why")).to_contain_text("Stop 2")
    await expect(why).to_have_value("half a thou")
    await expect(why).to_be_focused()


async def test_a_new_stop_appears_and_all_are_retried_after_a_confirmation(shop, page):
    shop.on["b"] = always()
    await shop.finish("second")
    del shop.on["b"]
    await expect(page.locator(".cause .count")).to_have_text("2")
    await page.get_by_role("link", name="Retry all").click()
    await page.get_by_role("button", name="Retry them").click()
    await expect(page.locator("#entries")).to_contain_text("2 applied")


async def test_every_page_follows_the_colour_scheme_and_fits_a_phone(page):
    await page.set_viewport_size({"width": 390, "height": 800})
    for name in ("a/../<b>", "Runs", "Queues", "Dead letters", "Audit", "Overview"):
        await page.get_by_role("link", name=name, exact=True).click()
        for scheme, colour in [("dark", "rgb(14, 17, 23)"), ("light", "rgb(245, 246, 249)")]:
            await page.emulate_media(color_scheme=scheme)
            await expect(page.locator("body")).to_have_css("background-color", colour)
        assert (await page.locator("body").bounding_box())["width"] == await page.evaluate("document.body.scrollWidth")
