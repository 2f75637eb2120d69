import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from sagaflow import ConfigurationError
from sagaflow.dashboard import BasicAuth, Dashboard
from sagaflow.dashboard.access import USERS_VARIABLE
from tests.dashboard.support import Page, client_of, dashboard_of, look, shows, stop_runs, visitor

FILE = "/static/style.css"
"""It is guarded as every page is, and needs no database."""
ELSEWHERE = "192.0.2.7"


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:8420", 200), ("[::1]:1", 200), ("Ops.Example:443", 200), ("other.example", 400), ("[", 400)],
)
async def test_only_known_hosts_are_served(host, code):
    web = client_of(Dashboard(authenticate=lambda request: "ada", allow_hosts=["ops.example"]))
    assert (await web.get(FILE, headers={"Host": host})).status_code == code


@pytest.mark.parametrize(
    ("peer", "headers"),
    [
        (ELSEWHERE, {}),
        ("127.0.0.1", {"X-Forwarded-For": ELSEWHERE}),
        ("127.0.0.1", {"Forwarded": f"for={ELSEWHERE}"}),
        ("127.0.0.1", {"Host": ELSEWHERE}),
    ],
)
async def test_a_remote_or_proxied_request_needs_authentication(peer, headers):
    web = client_of(Dashboard(), peer)
    refusal = await web.get(FILE, headers=headers)
    assert (refusal.status_code, USERS_VARIABLE in refusal.text) == (403, True)
    assert (await web.get("/healthz", headers=headers)).text == "ok\n"
    assert (await client_of(Dashboard(authenticate=lambda request: "ada"), peer).get(FILE, headers=headers)).is_success


def test_a_public_name_needs_authentication():
    with pytest.raises(ConfigurationError, match='"ops.example" without authentication'):
        Dashboard(allow_hosts=["ops.example"])


async def test_basic_authentication_takes_only_a_listed_login(monkeypatch):
    monkeypatch.setenv(USERS_VARIABLE, "ada:one:two, zoë:pässword")
    web = client_of(Dashboard(authenticate=BasicAuth.from_environment()))
    for login in [("ada", "one:two"), ("zoë", "pässword")]:
        assert (await web.get(FILE, auth=login)).status_code == 200
    for login in [None, ("ada", "pässword"), ("ada", ""), ("bob", "one:two")]:
        refusal = await web.get(FILE, auth=login)
        assert (refusal.status_code, refusal.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert (await web.get(FILE, headers={"Authorization": "Basic !"})).status_code == 401


@pytest.mark.parametrize("users", ["hunter2", "ada:", ":hunter2", "ada:a,hunter2", "ada:hunter2,ada:b"])
def test_a_malformed_list_of_users_is_refused_and_not_quoted(monkeypatch, users):
    monkeypatch.setenv(USERS_VARIABLE, users)
    with pytest.raises(ConfigurationError, match="name:password") as error:
        BasicAuth.from_environment()
    assert "hunter2" not in str(error.value)


async def test_pages_cannot_be_framed_and_run_no_inline_code():
    headers = (await client_of(Dashboard()).get("/no/such/page")).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


async def test_a_post_from_another_site_does_nothing(site, web):
    await stop_runs(site, "r")
    action, fields = (await look(web, "/run", id="r")).forms["Abandon"]
    for headers in [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
    ]:
        assert (await web.post(action, data=fields, headers=headers)).status_code == 403
    assert "Stop 1" in (await look(web, "/run", id="r")).text
    assert "r abandoned" in Page(await web.post(action, data=fields, headers={"Origin": "http://localhost"})).text


async def test_read_only_hides_and_refuses_every_action(site):
    await stop_runs(site, "r")
    web = await visitor(site, read_only=True)
    for path in ("/", "/runs?status=stopped", "/run?id=r"):
        page = await look(web, path)
        assert (page.code, page.forms, page.link("/retry")) == (200, {}, None)
    fields = {"verb": "retry", "stop": 1, "confirmed": "yes"}
    for path in ("/run?id=r", "/retry", "/dead-letters"):
        assert (await web.post(path, data=fields)).status_code == 403
    assert (await web.get("/retry")).status_code == 403


async def test_mounted_it_stays_under_its_prefix_and_records_the_name_that_it_is_given(site):
    async def authenticate(request):
        return request.cookies.get("user")

    await stop_runs(site, "r")
    web = client_of(Starlette(routes=[Mount("/admin/sagas", dashboard_of(site, authenticate=authenticate))]))
    assert (await web.get("/admin/sagas/")).status_code == 403
    web.cookies["user"] = "grace"
    for link in set((await look(web, "/admin/sagas")).links):
        page = await look(web, link)
        assert page.code == 200
        assert all(found.startswith("/admin/sagas/") for found in page.links)
    after = await (await look(web, "/admin/sagas/run", id="r")).press(web, "Retry", by="someone else")
    assert "by grace" in after.text
    await shows(web, "r completed", "/admin/sagas/run", id="r")
