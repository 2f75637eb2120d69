"""Unexpected exceptions are logged as errors and reach Sentry. The SDK is real, and only its transport is not."""

import asyncio
import json
import logging
import sys

import pytest
import sentry_sdk
from pydantic import BaseModel, SecretStr
from sentry_sdk.integrations.logging import LoggingIntegration

from sagaflow import App, Failed, Participant, Retry, Saga, Signal, Step, TryAgain, running
from sagaflow.testing import Harness
from tests.processes import Processes
from tests.site import A, B, Order, Shop, raises, saga, until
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


class Abort(BaseException):
    pass


def raising(error):
    def users_function(_):
        raise error

    return users_function


def with_bug_in(place, bug):
    blank, go = Saga("order", Order), Signal("go")
    return {
        "builder": lambda: blank.step(A, bug),
        "first builder of a choreography": lambda: Saga("order", Order, mode="choreographed").step(A, bug),
        "later builder of a choreography": lambda: Saga("order", Order, mode="choreographed").step(A).step(B, bug),
        "condition": lambda: blank.step(A, when=bug),
        "items": lambda: blank.each(A, bug),
        "lock": lambda: blank.lock(bug).step(A),
        "require": lambda: blank.wait(go, require=bug),
        "output": lambda: Saga("order", Order, int).step(A).returns(bug),
    }[place]()


@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("builder", asyncio.CancelledError("a bug")),
        ("first builder of a choreography", KeyError("a bug")),
        ("later builder of a choreography", KeyError("a bug")),
        ("condition", Abort("a bug")),
        ("items", ExceptionGroup("several", [ValueError("a bug")])),
        ("lock", ValueError("a bug")),
        ("require", GeneratorExit("a bug")),
        ("output", SystemExit("a bug")),
    ],
)
async def test_exception_in_a_sagas_own_code_stops_its_run_and_is_reported_once(reports, caplog, place, error):
    order = with_bug_in(place, raising(error))
    async with Harness(App(sagas=[order], participants=[Shop().participant])) as h:
        handle = await h.start(order, Order(), id="o-1")
        if place == "require":
            await handle.signal("go")
        run = await handle.wait()
    assert (run.reason, "a bug" in run.failure.message) == ("definition_error", True)
    (report,) = reports
    assert (report["tags"]["sagaflow.run_id"], report["tags"]["sagaflow.step"]) == ("o-1", run.failure.step)
    assert "users_function" in json.dumps(report["exception"])
    assert ["in users_function" in one.getMessage() for one in caplog.records if one.levelno == logging.ERROR] == [True]


async def test_builder_and_trigger_that_quote_a_secret_are_reported_without_it(reports, caplog):
    def quote(login):
        raise ValueError(f"{login.password.get_secret_value()} is too short")

    announce, shop = Step("shop.announce", Login, keep="it is harmless"), Participant("shop")
    shop.action(announce)(lambda login, ctx: ctx.emit(login))
    order = Saga("order", Login).step(announce).step(announce.named("again"), lambda run: quote(run.input))
    audit = Saga("audit", Login).starts_on(Login, quote).step(announce)
    async with Harness(App(sagas=[order, audit], participants=[shop])) as h:
        run = await (await h.start(order, Login(password="hunter" + str(2)))).wait()
    assert sorted(report["tags"]["sagaflow.saga"] for report in reports) == ["audit", "order"]
    for text in (run.failure.message, h.dead_letters[0][1], json.dumps(reports), caplog.text):
        assert "is too short" in text and "hunter" + str(2) not in text
