"""Visiting a dashboard in the test's own event loop."""

from html.parser import HTMLParser

import httpx

from sagaflow import Status
from sagaflow.dashboard import Dashboard
from tests.site import Shop, always, saga, until

STOPS = saga(on_failure="stop")


def client_of(app, peer="127.0.0.1"):
    """It opens no socket: `peer` is only what the app is told."""
    transport = httpx.ASGITransport(app, client=(peer, 50000))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", follow_redirects=True)


def dashboard_of(site, broker_url=None, **options):
    settings = site.settings
    app = Dashboard(
        broker_url or settings.broker_url, database_url=settings.database_url, namespace=settings.namespace, **options
    )
    site.stack.push_async_callback(app.aclose)
    return app


async def visitor(site, **options):
    return await site.stack.enter_async_context(client_of(dashboard_of(site, **options)))


async def stop_runs(site, *ids):
    """Leave these runs stopped at step b, in a shop that has since been mended."""
    shop = Shop()
    shop.on["b"] = always()
    await site.run(STOPS, shop)
    for id in ids:
        assert (await site.finish(STOPS, id=id)).status is Status.STOPPED
    del shop.on["b"]
    return shop


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.code, self.html = response.status_code, response.text
        self.tags, self.links, self.forms, self._words = set(), [], {}, []
        self._form = self._is_button = None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.links += [attrs[name] for name in ("href", "src", "action") if name in attrs]
        self._is_button = tag == "button"
        if tag == "form":
            self._form = (attrs["action"], {}) if attrs.get("method") == "post" else None
        elif self._form and attrs.get("type") == "hidden":
            self._form[1][attrs["name"]] = attrs["value"]

    def handle_data(self, data):
        self._words.append(data)
        if self._is_button and self._form:
            self.forms[data.strip()], self._form = self._form, None

    def link(self, start):
        return next((link for link in self.links if link.startswith(start)), None)

    async def press(self, web, button, **fields):
        action, hidden = self.forms[button]
        return Page(await web.post(action, data=hidden | fields))


async def look(web, path, **query):
    return Page(await web.get(path, params=query or None))


async def shows(web, text, path, **query):
    """Wait until the page has the text."""

    async def found():
        page = await look(web, path, **query)
        return text in page.text and page

    return await until(found)
