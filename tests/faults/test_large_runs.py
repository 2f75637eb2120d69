"""The work for a large run grows in step with its size. These tests count bytes, and do not measure time."""

import asyncio

import pytest

from tests.site import A, Order, Shop, blank

JOURNAL = 4
"""The column of load_runs.sql that has the entries."""


@pytest.mark.parametrize(
    ("site", "orchestrators"), [("servers", 1), ("servers", 2), ("embedded", 1)], indirect=["site"]
)
async def test_journal_of_a_large_run_is_not_read_again_for_each_step(site, orchestrators):
    items, text, bytes_read = 200, "x" * 20_000, []
    fan_out = blank().each(A, lambda run: [Order(n=n, text=text) for n in range(items)])

    def count_reads(environment):
        fetch = environment.database.fetch

        async def counting(name, *args):
            rows = await fetch(name, *args)
            bytes_read.extend(len(row[JOURNAL] or "") for row in rows if name == "load_runs")
            return rows

        environment.database.fetch = counting

    await asyncio.gather(*(site.run(fan_out, Shop(), prepare=count_reads) for _ in range(orchestrators)))
    run = await (await site.client.start(fan_out, Order())).wait(100)
    assert (run.status, len(run.steps)) == ("completed", items)
    journal = 2 * items * len(text)  # Each item's input and result.
    assert sum(bytes_read) < 1.5 * orchestrators * journal
