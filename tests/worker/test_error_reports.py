"""Unexpected exceptions are logged as errors and reach Sentry. The SDK is real, and only its transport is not."""

import asyncio
import json
import logging
import sys

import pytest
import sentry_sdk
from pydantic import BaseModel, SecretStr
from sentry_sdk.integrations.logging import LoggingIntegration

from sagaflow import App, Failed, Participant, Retry, Saga, Step, TryAgain, running
from sagaflow.testing import Harness
from tests.processes import Processes
from tests.site import A, Order, Shop, raises, saga, until
from tests.worker import reporting


@pytest.fixture(params=[[]])
def reports(request):
    reporting.set_up_sentry((collected := []).append, integrations=request.param)
    yield collected
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize("reports", [[], [LoggingIntegration(event_level=logging.ERROR)]], indirect=True)
async def test_only_an_unexpected_exception_is_reported_once_with_its_own_scope(reports, caplog, tmp_path):
    shop, order = Shop(transactional=True), saga(steps=[A])
    attempt = raises(TryAgain(), OSError("down"), Failed())

    def tag_and_raise(cmd, ctx):
        sentry_sdk.set_tag(f"call{ctx.attempt}", "yes")
        sentry_sdk.add_breadcrumb(message=f"call {ctx.attempt}")
        attempt(cmd, ctx)

    shop.on["a"] = tag_and_raise
    app = App(sagas=[order], participants=[shop.participant])
    async with running(app, broker_url="", database_url=f"sqlite:///{tmp_path}/test.db") as client:
        await (await client.start(order, Order(), id="o-1")).wait(10)
    (report,) = reports
    (exception,) = report["exception"]["values"]
    assert (exception["type"], exception["value"], report["level"]) == ("OSError", "down", "error")
    ours = {"sagaflow.saga": "order", "sagaflow.run_id": "o-1", "sagaflow.step": "shop.a", "sagaflow.attempt": 2}
    assert report["tags"] == {**ours, "call2": "yes"}
    assert [crumb["message"] for crumb in report["breadcrumbs"]["values"]] == ["call 2"]
    assert "cmd" in exception["stacktrace"]["frames"][-1]["vars"]
    (line,) = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert all(part in line for part in ("o-1", "shop.a", "in tag_and_raise"))


class Login(BaseModel):
    password: SecretStr


async def test_report_holds_no_secret(reports, caplog):
    step, shop, secret = Step("shop.login", Login, keep="it is harmless"), Participant("shop"), "hunter" + str(2)
    order = Saga("order", Login, retry=Retry(attempts=1)).step(step)

    @shop.action(step)
    async def login(cmd, ctx):
        plain = cmd.password.get_secret_value()
        shouted = plain.upper()
        sentry_sdk.add_breadcrumb(message=shouted)
        raise ExceptionGroup("all", [OSError(f"refused {plain}")]) from KeyError(plain)

    async with Harness(App(sagas=[order], participants=[shop])) as h:
        await (await h.start(order, Login(password=secret))).wait()
    shown = json.dumps(reports)
    assert "refused **********" in shown and secret not in (shown + caplog.text).lower()


async def test_worker_command_reports_to_sentry(site, tmp_path):
    settings, program = site.settings, (sys.executable, "-m", reporting.__name__)
    with Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace) as processes:
        worker = processes.start("worker", f"{reporting.__name__}:app", program=program)
        await asyncio.gather(site.run(reporting.order), asyncio.to_thread(worker.ready))
        run = await (await site.client.start(reporting.order, 0)).wait(20)
        report = json.loads(await until(lambda: worker.stdout))
        (line,) = worker.events("handler raised")
    assert report["exception"]["values"][0]["type"] == "ZeroDivisionError" and not report["breadcrumbs"]["values"]
    assert (report["tags"]["sagaflow.run_id"], line["run_id"], line["level"]) == (run.id, run.id, "error")
