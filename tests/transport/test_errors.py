"""An unexpected error while a delivery is handled is logged, and costs neither the message nor the consumer."""

import asyncio
import subprocess
import sys

import pytest

from sagaflow.core.protocol import wire
from sagaflow.transport.local import Local
from tests.site import A, Order, Shop, saga, until


def fail_on(monkeypatch, owner, name, matches, times):
    """Make that function raise the first few times that its arguments match."""
    original, left = getattr(owner, name), [times]

    def failing(*args):
        if left[0] and matches(*args):
            left[0] -= 1
            raise RuntimeError("a bug")
        return original(*args)

    monkeypatch.setattr(owner, name, failing)


def is_command(body):
    return b'"type":"command"' in body


@pytest.mark.embedded_too
async def test_delivery_whose_handling_raises_once_is_handled(site, monkeypatch, caplog, no_resends):
    order = saga(steps=[A])
    await site.run(order, Shop(), concurrency=1)
    fail_on(monkeypatch, wire, "decode", is_command, times=1)
    assert (await site.finish(order)).status == "completed"
    assert "a message could not be handled" in caplog.text and "a bug" in caplog.text


async def test_delivery_whose_handling_always_raises_is_a_dead_letter_and_frees_its_slot(site, monkeypatch):
    order = saga(steps=[A])
    await site.run(order, Shop(), concurrency=1)
    fail_on(monkeypatch, wire, "decode", lambda body: is_command(body) and b"cursed" in body, times=1000)
    await site.client.start(order, Order(text="cursed"))
    assert (await site.finish(order)).status == "completed"
    (letter,) = await site.take(site.topology.dead)
    assert b"cursed" in letter.body and "RuntimeError: a bug" in letter.headers["sagaflow-reason"]


@pytest.mark.parametrize("site", ["embedded"], indirect=True)
async def test_local_pump_is_not_ready_while_it_fails_and_then_recovers(site, monkeypatch, caplog):
    order = saga(steps=[A])
    transport = (await site.run(order, Shop())).environment.transport
    fail_on(monkeypatch, Local, "_look", lambda self: self is transport, times=1)
    await until(lambda: not transport.is_consuming, 5)
    assert (await site.finish(order)).status == "completed"
    assert transport.is_consuming and "a bug" in caplog.text


@pytest.mark.parametrize("site", ["embedded"], indirect=True)
async def test_program_that_exits_with_its_client_open_logs_no_error(site):
    await site.run(saga(steps=[A]), Shop())
    program = f"""
import threading, time, sagaflow
client = sagaflow.SyncClient(database_url={site.settings.database_url!r}, namespace={site.settings.namespace!r})
print(client.start("order", {{}}).wait(20).status)
threading.Thread(target=time.sleep, args=[0.3]).start()  # The client polls again while Python waits for this.
"""
    ended = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("completed\n", "")
