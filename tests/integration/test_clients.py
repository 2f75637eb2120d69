"""SyncClient, many starts at once, middleware and caller context."""

import asyncio
import contextvars
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from sagaflow import App, Conflict, Participant, Step, SyncClient
from sagaflow.testing import Harness
from tests.cli.support import APP, assert_refusal
from tests.site import A, B, C, Order, Shop, always, blank, saga
from tests.worker.test_events import Paid, listener

FORKS = """if True:
    import os, threading
    from sagaflow import SyncClient
    client = SyncClient()
    inherited = client.start("b", {}, id="parent")
    children = []
    for number in range(3):
        if not (pid := os.fork()):
            statuses = {client.start("b", {}, id=f"child-{number}").wait(30).status, inherited.wait(30).status}
            client.close()
            raise SystemExit(statuses != {"completed"})
        children.append(pid)
    print([os.waitpid(pid, 0)[1] for pid in children], client.start("b", {}).wait(30).status)
"""


async def test_sync_client_serves_many_threads(site):
    order = saga(steps=[A])
    await site.run(order, Shop())

    def use():
        with (
            SyncClient(site.settings.broker_url, namespace=site.settings.namespace) as client,
            ThreadPoolExecutor(8) as pool,
        ):
            runs = list(pool.map(lambda n: client.start(order, Order(n=n), id=f"o-{n}").wait(30), range(40)))
            with pytest.raises(Conflict):
                client.start(order, Order(n=-1), id="o-1")
            again = client.start_many(order, (Order(n=n) for n in range(40)), id=lambda order: f"o-{order.n}")
            return [run[A].n for run in runs], [handle.status()[A].n for handle in again]

    assert await asyncio.to_thread(use) == (list(range(40)),) * 2


def test_sync_client_works_on_both_sides_of_a_fork(own):
    own.start("dev", APP).ready()
    printed = subprocess.check_output(
        [sys.executable, "-c", FORKS], env={**os.environ, **own.env}, text=True, timeout=100
    )
    assert printed == "[0, 0, 0] completed\n"


@pytest.mark.both_modes
async def test_start_many_keeps_order_and_says_which_runs_were_there(site):
    shop, order = Shop(), saga(steps=[A])
    await site.run(order, shop)
    await site.finish(order, Order(n=7), id="7")
    handles = await site.client.start_many(order, (Order(n=n) for n in range(600)), id=lambda order: str(order.n))
    assert [handle.id for handle in handles if handle.existed] == ["7"]
    assert [(await handle.wait(30))[A].n for handle in handles] == list(range(600)) and len(shop.calls) == 600


def test_file_starts_each_line_once_however_it_is_saved_or_mended(own):
    own.start("dev", APP).ready()
    file = own.folder / "runs.jsonl"
    lines = ['{"n": 1, "text": "é\u2028"}', '{"n": 2}', '{"n": 2}', '{"n": "x"}', "", "{oops", '{"n": 3}']
    file.write_text("\n".join(lines), "utf-8")
    assert_refusal(own.cli("start", "b", "--from", file), 2, "needs --id-field or --id-prefix")
    first = own.cli("start", "b", "--from", file, "--id-prefix", "", "--json")
    assert (first.code, first.json()) == (2, {"started": 4, "existing": 0, "queued": 0, "refused": 2})
    assert "Line 4: " in first.stderr and "Line 6: it is not JSON" in first.stderr

    mended = [' {"text": "\\u00e9\\u2028", "n":1} ', '{"n": 4}', *lines[1:3], lines[-1], "", ""]
    saved = "\r\n".join(mended).encode("utf-8-sig")
    again = own.cli("start", "b", "--from", "-", "--id-prefix", "", input=saved)
    assert again.stdout == "1 started, 4 existing\n" and "equal lines in another file" in again.stderr
    ids = [run["id"] for run in own.cli("list", "--json").json()]
    assert len(ids) == 5 and f"b-{sha256(lines[1].encode()).hexdigest()[:24]}-2" in ids  # As in version 0.1.0.
    assert own.cli("start", "b", "--from", "-", "--id-prefix", "next-", input=saved).stdout == "5 started\n"

    file.write_text(json.dumps({"n": 9}) + '\n{"text": "no n"}\n{"n": 9}\n', "utf-8")
    faults = own.cli("start", "b", "--from", file, "--id-field", "n", "--id-prefix", "x-").stderr
    assert "Line 2: it has no field 'n'" in faults and "Line 3: an earlier line also has '9'" in faults
    assert own.show("x-9")["input"]["n"] == 9
    file.write_text('{"n": 1}\n', "utf-16")
    assert_refusal(own.cli("start", "b", "--from", file, "--id-field", "n"), 2, "UTF-16")
    assert_refusal(own.cli("start", "b", "--from", "missing.jsonl", "--id-field", "n"), 2, "Cannot read missing.jsonl")
    assert_refusal(own.cli("start", "b", "--from", file, "--input", "{}"), 2, "takes no --input")


async def test_middleware_wraps_every_handler_and_context_reaches_them_all():
    tenant, seen, shop = contextvars.ContextVar("tenant"), [], Shop()
    plain, blocking = Participant("plain"), Step("plain.x", Order, keep="unused")
    plain.action(blocking)(lambda cmd, ctx: seen.append(("in a thread", tenant.get())))
    shop.on.update(a=lambda cmd, ctx: ctx.emit(Paid(n=1)), c=always())

    async def around(cmd, ctx, call_next):
        tenant.set(ctx.context["tenant"])
        seen.append((ctx.step, ctx.context["tenant"]))
        return await call_next()

    order = blank().step(A).step(saga("child", [B])).step(blocking).step(C)
    app = App(sagas=[order], participants=[shop.participant, plain, listener("books", Paid)[0]], middleware=around)
    async with Harness(app) as h:
        assert (await (await h.start(order, Order(), context={"tenant": "t7"})).wait()).status == "compensated"
    steps = ["books.on-Paid", "in a thread", "plain.x", "shop.a", "shop.a", "shop.b", "shop.b", "shop.c"]
    assert sorted(seen) == [(step, "t7") for step in steps]
