"""Django's own ways: hooks, threads and connections."""

import pytest
from asgiref.sync import sync_to_async
from django.db import connections

from chaos.proxy import Proxy
from sagaflow import ConfigurationError, Participant, Retry, Saga, Step
from sagaflow.store.postgres import watchdog
from sagaflow.store.sql.schema import migrations
from tests.adapters.services import Tx, django_alias, only
from tests.adapters.test_contract import refuse
from tests.processes import ROOT
from tests.site import A, B, Receipt, saga
from tests.worker.test_error_reports import Login

on_postgresql = only("django-postgresql")
WRITE = "INSERT INTO effects VALUES ('', 'a')"


@only("django")
async def test_on_commit_hooks_run_once_after_a_commit_and_their_errors_undo_nothing(service, site):
    heard = []

    def hooks(tx):
        tx.raw.on_commit(lambda: heard.append((tx.ctx.step, tx.raw.in_atomic_block)))
        tx.raw.on_commit(lambda: 1 / 0)

    order = saga(steps=[A, B])
    await site.run(order, service.shop(a=hooks, b=lambda tx: hooks(tx) or refuse(tx)))
    assert (await site.finish(order)).status == "compensated"
    assert (heard, service.calls, await service.effects()) == ([(A.name, False)], ["a", "b", "-a"], ["-a", "a"])


@on_postgresql
async def test_error_of_a_hook_is_logged_without_the_commands_secrets(service, site, caplog):
    step, shop = Step("shop.login", Login, keep="it is harmless"), Participant("shop", db=service.adapter())

    @shop.action(step, transactional=True)
    def log_in(cmd, ctx):
        ctx.tx.on_commit(lambda: int(cmd.password.get_secret_value()))

    await site.run(order := Saga("order", Login).step(step), shop)
    assert (await site.finish(order, Login(password=(secret := "hunter" + str(2))))).status == "completed"
    assert "on_commit hook raised" in caplog.text and "ValueError" in caplog.text and secret not in caplog.text


@only("django")
async def test_handler_that_leaves_a_block_open_commits_nothing_and_spoils_no_other(service, site):
    def leave_open(tx):
        if tx.ctx.run_id == "open":
            tx.savepoint().__enter__()

    await site.run(order := saga(steps=[A], retry=Retry(attempts=1)), service.shop(a=leave_open))
    run = await site.finish(order, id="open")
    assert (run.status, "still open" in run.failure.message, await service.effects()) == ("stopped", True, [])
    assert ((await site.finish(order)).status, await service.effects()) == ("completed", ["a"])


@on_postgresql
async def test_database_without_autocommit_is_refused(service, site):
    service.django_settings = {"AUTOCOMMIT": False}
    with pytest.raises(ConfigurationError, match="AUTOCOMMIT"):
        await site.run(service.shop())


@on_postgresql
async def test_kept_connection_that_has_gone_silent_is_replaced(service, site, monkeypatch):
    monkeypatch.setattr(watchdog, "LOOK_EVERY", 0.3)
    service.django_settings = {"CONN_HEALTH_CHECKS": True}
    async with Proxy(service.url) as proxy:
        await site.run(order := saga(steps=[A], retry=Retry(attempts=1)), service.shop(proxy.url))
        for _ in range(2):
            assert (await site.finish(order)).status == "completed"
            proxy.silence()
        proxy.cut()
    assert await service.effects() == ["a", "a"]


@on_postgresql
@pytest.mark.parametrize("has_pool", [False, True], ids=["kept", "pooled"])
async def test_connection_that_a_handler_has_changed_is_not_used_again(service, site, has_pool):
    if has_pool:
        service.django_settings = {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": {"min_size": 1}}}
        site.stack.callback(lambda: connections[service.alias].close_pool())

    def look(tx):
        with tx.raw.cursor() as cursor:
            cursor.execute("SELECT current_setting('shop.tenant', true)")
            return Receipt(n=1, text=cursor.fetchone()[0] or "")

    order = saga(steps=[A, B])
    await site.run(order, service.shop(a=lambda tx: tx("SET shop.tenant = 'acme'"), b=look))
    assert (await site.finish(order))[B].text == ""


@on_postgresql
async def test_write_that_the_handlers_transaction_does_not_cover_is_refused(service, site):
    shop, alias = Participant("shop"), django_alias(service.url)

    async def write(cmd, *rest):
        await sync_to_async(lambda: Tx(connections[alias])("SELECT 1"))()
        await sync_to_async(lambda: Tx(connections[alias])(WRITE))()

    shop.action(A, transactional=True)(write)
    shop.compensation(A)(write)
    await site.run(order := saga(steps=[A]), shop)
    assert f'db=django("{alias}")' in (await site.finish(order)).failure.message
    assert await service.effects() == []


@on_postgresql
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
async def test_handler_with_no_transaction_gets_a_working_connection_after_a_cut(service, site, is_async):
    async with Proxy(service.url) as proxy:
        shop, alias = Participant("shop"), django_alias(proxy.url)

        def write(cmd, *rest):
            Tx(connections[alias])(WRITE)
            return Receipt(n=1)

        async def awaited(cmd, *rest):
            return await sync_to_async(write)(cmd)

        shop.action(A)(awaited if is_async else write)
        shop.compensation(A)(write)
        await site.run(order := saga(steps=[A], retry=Retry(attempts=1)), shop)
        for _ in range(3):
            assert (await site.finish(order)).status == "completed"
            proxy.cut()


def test_each_version_of_the_schema_has_a_django_migration():
    """The first makes version 2. Without another for each later one, `manage.py migrate` would not upgrade."""
    assert len(list((ROOT / "sagaflow/django/migrations").glob("0*.py"))) == len(migrations("postgres")) - 1
