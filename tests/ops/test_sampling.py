"""A run whose starter does not trace is sampled as any new trace would be."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from sagaflow.process import tracing
from tests.site import A, B, Shop, saga


@pytest.mark.parametrize(("rate", "traces"), [(0, [0]), (0.5, range(4, 17))])
async def test_sampler_keeps_or_drops_each_untraced_starters_run_whole(site, monkeypatch, rate, traces):
    provider, exporter = TracerProvider(ParentBasedTraceIdRatio(rate)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(tracing, "started", lambda saga, id: None)
    process = await site.run(order := saga(steps=[A, B]), Shop())
    await asyncio.gather(*(site.finish(order, id=f"o-{n}") for n in range(20)))
    await process.stop()
    names = {}
    for span in exporter.get_finished_spans():
        names.setdefault(span.context.trace_id, set()).add(span.name)
    assert len(names) in traces
    assert all(one == {"action shop.a", "action shop.b", "run order"} for one in names.values())
