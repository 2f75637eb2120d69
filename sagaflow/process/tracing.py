"""OpenTelemetry tracing. Nothing is imported or sent until the user's program has set a tracer provider.

Every message of a run contains the `traceparent` of the run's start. Tracing therefore needs no AMQP headers, and
works when several messages are sent in one batch or passed between the participants of a choreography.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING

from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.state import RunState

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span


def is_on() -> bool:
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


def started(saga: str, id: str) -> str | None:
    """Record a span for the start of a run in the caller's current trace, and return that span's `traceparent`."""
    from opentelemetry import trace

    attributes = {"sagaflow.saga": saga, "sagaflow.run_id": id}
    with trace.get_tracer("sagaflow").start_as_current_span(
        f"start {saga}", kind=trace.SpanKind.PRODUCER, attributes=attributes
    ):
        return current()


def current() -> str | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


@contextmanager
def handling(role: str, command: Command, attempt: int) -> Iterator["Span"]:
    """A span around one call of a handler. It is current, so the handler's own spans are its children."""
    from opentelemetry import trace

    attributes: dict[str, str | int] = {
        "sagaflow.run_id": command.id,
        "sagaflow.step": command.step,
        "sagaflow.attempt": attempt,
    }
    parent = _parent(command.trace, command.correlation_id or command.id)
    with trace.get_tracer("sagaflow").start_as_current_span(
        f"{role} {command.contract}", parent, trace.SpanKind.CONSUMER, attributes, record_exception=False
    ) as span:
        yield span


def fail(span: "Span", why: str) -> None:
    from opentelemetry import trace

    span.set_status(trace.StatusCode.ERROR, why)


def rested(run: RunState) -> None:
    """Record a span that lasts from the run's start until now, when the run has ended or stopped."""
    from opentelemetry import trace

    origin, head = run.origin, run.head
    span = trace.get_tracer("sagaflow").start_span(
        f"run {origin.saga}",
        _parent(origin.trace, origin.correlation_id or origin.id),
        attributes={"sagaflow.saga": origin.saga, "sagaflow.run_id": origin.id, "sagaflow.status": head.status.value},
        start_time=int(origin.started_at * 1e9),
    )
    if head.reason:
        fail(span, head.reason.value)
    span.end()


def _parent(traceparent: str | None, correlation_id: str) -> "Context":
    """Return the parent context for a run's spans.

    If the client that started the run sent no `traceparent`, one is derived from the correlation id, so that every
    process uses the same trace. It is sampled if a new trace with that id would be.
    """
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if not traceparent:
        digest = sha256(correlation_id.encode()).hexdigest()
        traceparent = f"00-{digest[:32]}-{digest[32:48]}-{_is_sampled(int(digest[:32], 16)):02x}"
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent}, Context())


def _is_sampled(trace_id: int) -> bool:
    """Samplers follow a parent's flag, so ask as for a root. Only the SDK's provider is known to have a sampler."""
    from opentelemetry import trace
    from opentelemetry.context import Context

    sampler = getattr(trace.get_tracer_provider(), "sampler", None)
    return sampler is None or bool(sampler.should_sample(Context(), trace_id, "run").decision.is_sampled())
