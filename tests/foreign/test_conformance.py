import asyncio
import itertools
import json

import aio_pika
import pytest

from sagaflow.core.protocol.errors import NotFound
from sagaflow.ops import conformance
from tests.processes import Processes
from tests.site import Shop, always, until


@pytest.fixture(autouse=True)
def short_silence(monkeypatch):
    monkeypatch.setattr(conformance, "SILENCE", 0.2)


async def check(site, *, compensate=True, timeout=20):
    findings = await conformance.check(site.settings, "shop.a", {"n": 1}, compensate=compensate, timeout=timeout)
    return {finding.rule: finding for finding in findings}


def broken(findings):
    return {rule for rule, finding in findings.items() if finding.passed is False}


async def foreign(site, decide, *, default_exchange=False):
    """A participant on plain AMQP. `decide` gives the fields of its reply, or None. Returns the commands it takes."""
    channel, taken = await site.channel(), []

    async def receive(message):
        taken.append(command := json.loads(message.body))
        if fields := decide(command):
            route = site.topology.replies(command["saga"], "shop.a")
            reply = aio_pika.Message(json.dumps({**command, "type": "reply", "result": None, **fields}).encode())
            if default_exchange:
                await channel.default_exchange.publish(reply, route.queue)
            else:
                await (await channel.get_exchange(route.exchange, ensure=False)).publish(reply, route.key)

    for urgent in (False, True):
        queue = await channel.declare_queue(site.topology.commands("shop.a", urgent).queue, durable=True)
        route = site.topology.commands("shop.a", urgent)
        await queue.bind(await channel.declare_exchange(route.exchange, durable=True), route.key)
        await queue.consume(receive, no_ack=True)
    return taken


def inbox(*, fences=True):
    records = {}

    def decide(command):
        name = command["uid"], command["direction"]
        old = records.get(name)
        if old and (old["outcome"] == "done" or old["round"] == command["round"]):
            return old
        if old and old["round"] > command["round"] and fences:
            return None
        records[name] = {"round": command["round"], "outcome": "blocked" if command["settle"] else "done"}
        return records[name]

    return decide


async def assert_queue_is_gone(site, saga):
    with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
        await site.depth(site.topology.replies(saga, "shop.a"))


@pytest.mark.parametrize("transactional", [False, True])
async def test_sagaflows_own_worker_passes(site, transactional):
    shop, sagas = Shop(transactional=transactional), []
    shop.on["a"] = lambda cmd, ctx: sagas.append(ctx.run_id.rpartition("-")[0])
    await site.run(shop)
    findings = await check(site)
    assert {rule: finding.passed for rule, finding in findings.items()} == dict.fromkeys(conformance.RULES, True)
    assert shop.calls == ["a", "-a", "a", "-a"]
    await assert_queue_is_gone(site, sagas[0])


async def test_step_that_fails_is_reported_with_its_message(site):
    shop = Shop()
    shop.on["a"] = always()
    await site.run(shop)
    findings = await check(site, compensate=False)
    assert broken(findings) == {"runs"}
    assert "declined" in findings["runs"].detail
    assert findings["repeat"].passed is findings["compensation"].passed is None


async def test_participant_with_no_inbox_fails_and_the_rules_are_named(site, broker_url, namespace, tmp_path):
    serial = itertools.count()
    taken = await foreign(site, lambda command: {"outcome": "done", "result": {"n": next(serial)}})
    with Processes(tmp_path, broker_url, namespace=namespace) as processes:
        ran = await asyncio.to_thread(processes.run, "conformance", "shop.a", "--input", "{}", "--compensate")
    assert ran.code == 3
    for rule in ("repeat", "later-round", "settle-after", "compensation", "settle-before"):
        assert f'breaks the rule "{rule}"' in ran.stderr
    assert ran.stdout.count("FAILED") == 5
    await assert_queue_is_gone(site, taken[0]["saga"])


async def test_participant_that_runs_a_stale_round_fails(site):
    await foreign(site, inbox(fences=False))
    assert broken(await check(site)) == {"stale-round"}


async def test_reply_by_another_exchange_fails(site):
    await foreign(site, inbox(), default_exchange=True)
    findings = await check(site)
    assert broken(findings) == {"replies"}
    assert site.topology.replies("any", "shop.a").exchange in findings["replies"].detail


async def test_silent_participant_fails_and_its_command_is_settled(site):
    taken = await foreign(site, lambda command: None)
    findings = await check(site, timeout=0.2)
    assert broken(findings) == {"runs", "settle-before", "replies"}
    await until(lambda: [command["settle"] for command in taken if command["round"] == 1] == [False, True])


async def test_nothing_is_sent_to_a_participant_that_is_not_running(site):
    await (await site.run(Shop())).stop()
    with pytest.raises(NotFound, match="Nothing consumes the queue"):
        await check(site)
    assert await site.depth(site.topology.commands("shop.a", False)) == 0
