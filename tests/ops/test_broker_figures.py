"""Figures on a broker that lets a user look at a queue only with a right on it, as RabbitMQ does from 4.2.6.

The tests' broker is older, so its refusal is staged, by the rights that `sagaflow permissions` prints.
"""

import asyncio
import re

from aiormq import Channel
from aiormq.exceptions import ChannelAccessRefused

from sagaflow import App
from sagaflow.ops.doctor import examine
from sagaflow.ops.metrics import NamespaceCollector
from sagaflow.ops.permissions import definitions
from tests.site import A, Shop, saga
from tests.worker.test_events import Paid, listener


async def deploy(site, monkeypatch, rights):
    """Leave one dead letter, and then allow a passive declare only with one of the orchestrator's `rights`."""
    order, shop, (books, _) = saga(steps=[A]), Shop(), listener("books", Paid)
    await site.run(order, shop, books)
    await site.publish(site.topology.dead, b"{}")
    app = App(sagas=[order], participants=[shop.participant, books])
    users = definitions(app, site.settings.namespace, "/")["permissions"]
    (user,), declare = [one for one in users if one["user"].endswith(".orchestrator")], Channel.queue_declare

    async def checked(channel, queue, *, passive=False, **options):
        if passive and not any(re.search(user[right], queue) for right in rights):
            raise ChannelAccessRefused(f"ACCESS_REFUSED - access to queue '{queue}' refused")
        return await declare(channel, queue, passive=passive, **options)

    monkeypatch.setattr(Channel, "queue_declare", checked)


async def scrape(site):
    families = await asyncio.to_thread(NamespaceCollector(site.settings).collect)
    return {family.name.removeprefix("sagaflow_"): [sample.value for sample in family.samples] for family in families}


async def test_orchestrator_may_measure_every_queue(site, monkeypatch):
    await deploy(site, monkeypatch, ["configure", "write", "read"])
    figures = await scrape(site)
    assert figures["dead_letters"] == [1] and figures["queue_consumers"] == [1] * len(figures["queue_outstanding"])


async def test_figure_that_the_broker_withholds_is_absent_and_doctor_says_why(site, monkeypatch):
    await deploy(site, monkeypatch, ["configure"])
    figures = await scrape(site)
    assert figures["dead_letters"] == figures["queue_consumers"] == figures["queue_ready"] == []
    assert figures["site_up"] == [1] and figures["queue_outstanding"]
    faults = {finding.check: finding.text async for finding in examine(site.settings) if not finding.ok}
    assert "may not look at" in faults["queues"] and "may not look at" in faults["dead letters"]
