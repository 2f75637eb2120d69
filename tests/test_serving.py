"""An app inside a program's own event loop."""

import asyncio

import pytest

import sagaflow
from sagaflow import App, Client, ConfigurationError
from sagaflow.process.backends import connect
from sagaflow.settings import Settings
from sagaflow.store.sqlite import database
from tests.site import A, B, Order, Shop, saga, until


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SAGAFLOW_BROKER_URL", "SAGAFLOW_DATABASE_URL", "SAGAFLOW_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)


def app_of(shop, *sagas):
    return App(sagas=sagas, participants=[shop.participant])


async def test_with_no_urls_it_is_embedded_and_its_runs_outlast_it():
    shop, order = Shop(transactional=True), saga()
    for _ in range(2):
        async with sagaflow.running(app_of(shop, order)) as client:
            handles = await asyncio.gather(*(client.start(order, Order(), id=f"o-{n}") for n in range(100)))
            assert {(await handle.wait(30)).status for handle in handles} == {"completed"}
    assert len(shop.calls) == 300


async def test_the_same_call_runs_on_servers(broker_url, database_url, namespace, tmp_path):
    order = saga()
    app = app_of(Shop(), order)
    async with sagaflow.running(app, broker_url=broker_url, database_url=database_url, namespace=namespace) as client:
        assert (await (await client.start(order, Order())).wait(30)).status == "completed"
    assert not (tmp_path / ".sagaflow").exists()


async def test_client_finds_the_default_file_only_while_it_is_being_run():
    order = saga()
    async with sagaflow.running(app_of(Shop(), order)), Client() as visitor:
        assert (await (await visitor.start("order", {})).wait(30)).status == "completed"
    with pytest.raises(ConfigurationError, match="No broker URL is set"):
        Client()


async def test_second_runner_of_a_file_is_refused_under_any_name(tmp_path):
    app = app_of(Shop(), saga())
    (tmp_path / "link.db").symlink_to("one.db")
    async with sagaflow.running(app, database_url="sqlite:///one.db") as client:
        with pytest.raises(ConfigurationError, match="Another process is already running"):
            async with sagaflow.running(app, database_url="sqlite:///link.db"):
                pass
        assert (await (await client.start("order", {})).wait(30)).status == "completed"


@pytest.mark.parametrize(
    ("broker_url", "may_embed"), [(None, False), ("amqp://localhost", False), ("amqp://localhost", True)]
)
def test_sqlite_is_refused_behind_separate_processes_or_a_broker(broker_url, may_embed):
    with pytest.raises(ConfigurationError, match="would take effect twice"):
        connect(Settings.load(broker_url, "sqlite:///one.db"), may_embed=may_embed)


async def test_file_of_another_kind_is_refused_and_left_as_it_was(tmp_path):
    (tmp_path / "notes.txt").write_text("shopping list\n" * 100)
    with pytest.raises(ConfigurationError, match="file is not a database"):
        async with sagaflow.running(app_of(Shop(), saga()), database_url="sqlite:///notes.txt"):
            pass
    assert (tmp_path / "notes.txt").read_text() == "shopping list\n" * 100


async def test_transaction_that_hangs_is_rolled_back_so_that_other_runs_go_on(monkeypatch):
    monkeypatch.setattr(database, "IDLE_TIMEOUT", 0.3)
    shop, stuck, other = Shop(transactional=True), saga("stuck", [A]), saga("other", [B])
    gate = shop.hold("a")
    async with sagaflow.running(app_of(shop, stuck, other)) as client:
        handle = await client.start(stuck, Order())
        await until(lambda: shop.calls)
        assert (await (await client.start(other, Order())).wait(30)).status == "completed"
        gate.set()
        run = await handle.wait(30)
    assert (run.status, run.steps[0].attempts) == ("completed", 2)
