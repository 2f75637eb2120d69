"""examples/django_shop, in real processes."""

import re
import shutil
import socket
import sys

import httpx
import pytest

from chaos.proxy import Proxy
from tests.adapters.services import Service
from tests.conftest import empty_database
from tests.processes import ROOT, Processes, wait_for
from tests.site import until

APP, ORDERS = "shop.sagas:app", 1000


@pytest.fixture
def shop_url(request, servers):
    if request.param == "postgresql":
        with empty_database(servers.database_url) as url:
            yield url
    else:
        yield request.getfixturevalue("mariadb_url") if request.param == "mariadb" else ""


def on(*servers):
    return pytest.mark.parametrize("shop_url", servers, indirect=True)


@pytest.fixture
def shop(tmp_path, broker_url, database_url, namespace, shop_url):
    folder = shutil.copytree(ROOT / "examples/django_shop", tmp_path / "project")
    with Processes(
        tmp_path, broker_url, database_url, namespace, env={"SHOP_DATABASE_URL": shop_url}, cwd=folder
    ) as shop:
        shop.manage = lambda *words, **options: shop.start("manage.py", *words, program=[sys.executable], **options)
        yield shop


def succeeds(process):
    assert process.wait(300) == 0, process.stdout + process.stderr
    return process


@on("sqlite", "postgresql", "mariadb")
def test_its_own_tests_pass_with_no_broker(shop):
    no_servers = dict.fromkeys(("SAGAFLOW_BROKER_URL", "SAGAFLOW_DATABASE_URL"), "")
    assert "4 passed" in succeeds(shop.start("-m", "pytest", program=[sys.executable], env=no_servers)).stdout


def submit(web, path, **fields):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', web.get(path).text)[1]
    return web.post(path, data={"csrfmiddlewaretoken": token, **fields})


@on("sqlite", "postgresql")
def test_order_placed_under_gunicorn_is_shown_to_its_customer_and_to_staff(shop, shop_url):
    if not shop_url:  # Everything is embedded.
        shop.env |= dict.fromkeys(("SAGAFLOW_BROKER_URL", "SAGAFLOW_DATABASE_URL", "SAGAFLOW_NAMESPACE"), "")
    succeeds(shop.manage("migrate"))
    succeeds(shop.manage("makemigrations", "--check"))
    users = "User.objects.create_user('ada', password='pw', is_staff=True); User.objects.create_user('bob')"
    succeeds(shop.manage("shell", "-c", users))
    shop.manage("sagaflow", *(["run"] if shop_url else ["dev", "--no-dashboard"]), APP).ready()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["-m", "gunicorn", "shop.wsgi", "--preload", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        shop.start(*command, program=[sys.executable], pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        web = httpx.Client(base_url=address, trust_env=False, timeout=60, follow_redirects=True)
        page = submit(web, "/", item="<tea>", quantity=2).url
        wait_for(lambda: "2 of &lt;tea&gt;: completed" in web.get(page).text)

        assert web.get("/sagas/runs").url.path == "/admin/login/"
        assert "order-1" in submit(web, "/admin/login/?next=/sagas/runs", username="ada", password="pw").text
        assert 'href="/sagas/static/style.css' in web.get("/sagas/").text
        assert web.get("/sagas/static/style.css").headers["content-type"].startswith("text/css")
        assert web.post("/sagas/run?id=order-1", headers={"Origin": "http://elsewhere.example"}).status_code == 403
        succeeds(shop.manage("shell", "-c", "User.objects.update(is_staff=False)"))
        assert web.get("/sagas/runs").status_code == 403
    assert [run["id"] for run in succeeds(shop.manage("sagaflow", "list", "--json")).json()] == ["order-1"]


@on("postgresql")
def test_child_processes_find_the_project_from_another_folder(shop, tmp_path):
    succeeds(shop.manage("migrate"))
    command = ["project/manage.py", "sagaflow", "worker", APP, "--processes", 2]
    worker = shop.start(*command, program=[sys.executable], cwd=tmp_path)
    assert len(worker.logged("ready")[0]["processes"]) == 2
    assert worker.stop() == 0


PLACE = f"""
from django.db import connection, transaction
from shop.sagas import Placed, client, fulfil
for _ in range({ORDERS}):
    with transaction.atomic():
        order = Order.objects.create(item='tea', quantity=1)
        client.start(fulfil, Placed(order_id=order.pk), id=order.run_id, tx=connection)
"""


@on("postgresql", "mariadb")
async def test_each_order_has_one_row_although_the_worker_is_killed_and_its_connections_are_cut(shop, shop_url, site):
    succeeds(shop.manage("migrate"))
    succeeds(shop.manage("shell", "-c", PLACE))
    shop.manage("sagaflow", "orchestrator", APP).ready()
    service = Service(site, "django", shop_url)

    async def count(rows):
        return (await service.query(f"SELECT count(*) FROM {rows}"))[0][0]

    async def progress(rows):
        async def reached():
            return await count("shop_reservation") + await count("shop_shipment") >= rows

        await until(reached, 120)

    async with Proxy(shop_url) as proxy:
        env = {"SHOP_DATABASE_URL": proxy.url, "SAGAFLOW_DATABASE_URL": "", "DJANGO_SETTINGS_MODULE": "shop.settings"}
        for rows in range(100, 1600, 300):
            worker = shop.start("worker", APP, env=env)
            await progress(rows)
            proxy.cut()
            await progress(rows + 150)
            worker.kill()
        shop.start("worker", APP, env=env)

        async def all_have_completed():
            return len(await site.sql("SELECT id FROM sagaflow.runs WHERE status = 'completed'")) == ORDERS

        await until(all_have_completed, 120)
    for table in ("shop_reservation", "shop_shipment"):
        assert await service.query(f"SELECT count(*), count(DISTINCT order_id) FROM {table}") == [(ORDERS, ORDERS)]
