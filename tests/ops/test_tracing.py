"""One trace spans client, orchestrator, steps, compensations, children and events."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.site import A, B, Order, Shop, always, saga, until
from tests.worker.test_events import Paid, listener


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter works once in a process.
    return exporter.get_finished_spans


@pytest.mark.both_modes
async def test_each_run_has_one_trace_of_its_own_though_runs_share_packs(site, spans):
    shop, order, (books, _) = Shop(), saga(steps=[A, B]), listener("books", Paid)

    def emit(cmd, ctx):
        with trace.get_tracer("shop").start_as_current_span("inside"):
            ctx.emit(Paid(n=1))

    shop.on.update(a=emit, b=always())
    await site.run(order, shop, books)

    async def request():
        with trace.get_tracer("shop").start_as_current_span("request"):
            await site.finish(order, Order())

    await request()
    await asyncio.gather(*(request() for _ in range(20)))
    names = [
        "action books.on-Paid",
        "action shop.a",
        "action shop.b",
        "compensation shop.a",
        "inside",
        "request",
        "run order",
        "start order",
    ]
    await until(lambda: len(spans()) >= 21 * len(names))
    traces = {}
    for span in spans():
        traces.setdefault(span.context.trace_id, {})[span.name] = span
    assert [sorted(one) for one in traces.values()] == [names] * 21
    for one in traces.values():
        assert one["inside"].parent.span_id == one["action shop.a"].context.span_id
        assert one["action shop.b"].parent.span_id == one["start order"].context.span_id
        assert one["action shop.a"].status.is_ok and not one["action shop.b"].status.is_ok


def test_with_no_provider_nothing_of_opentelemetry_is_loaded_or_sent(tmp_path):
    script = """if True:
        import asyncio, sys
        from sagaflow import App, Participant, Saga, Step, running
        step, shop = Step("shop.a", int, keep="unused"), Participant("shop")
        shop.action(step)(lambda cmd, ctx: print(ctx._command.trace))
        async def main():
            app = App(sagas=[Saga("s", int).step(step)], participants=[shop])
            async with running(app, database_url="sqlite:///t.db") as client:
                await (await client.start("s", 1)).wait()
        asyncio.run(main())
        print([name for name in sys.modules if name.startswith("opentelemetry")])
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["None", "[]"]
