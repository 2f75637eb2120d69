"""Runs the event loop of one process that serves an app, from start-up to exit."""

import asyncio
import gc
import os
from collections.abc import Callable
from contextlib import suppress

from sagaflow.cli.common.app_loader import load_app
from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.processes import dashboard
from sagaflow.cli.processes.welcome import welcome
from sagaflow.concurrency.outage import is_paused
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.logs import get_logger
from sagaflow.process.child_process import ParentLink, StartupStatus
from sagaflow.process.exit_codes import Exit
from sagaflow.process.shutdown import Shutdown, exit_within
from sagaflow.serving import serve
from sagaflow.worker.startup import adapter_of

CLOSING = 10.0
"""Seconds that a process may take, after the grace period, to close its connections and lifespans."""
EXIT_TIMEOUT = 2.0
"""Seconds that the interpreter may take, after the event loop ends, to run exit hooks and join threads."""

_BOTH = ["sagas", "participants"]
_KINDS_BY_ROLE = {"orchestrator": ["sagas"], "worker": ["participants"], "dev": _BOTH, "run": _BOTH}


def run(
    role: str,
    target: str,
    connection: ConnectionOptions,
    shutdown: Shutdown,
    grace: float,
    parent_link: ParentLink | None,
    limits: dict[str, int],
    *,
    greet: bool = False,
    observe: bool = False,
    dashboard_port: int | None = None,
) -> None:
    app = load_app(target)
    names = _names(app, target, role)
    is_dev = role == "dev"
    log = get_logger(role=role, pid=os.getpid())

    async def main() -> None:
        loop, ready, stop = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        background_tasks = Tasks()

        def request_stop() -> None:
            exit_within(grace + CLOSING, Exit.OK)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(stop.set)
                loop.call_soon_threadsafe(lambda: ready.is_set() or serving.cancel())

        async def serve_until_stopped() -> None:
            adapters = [adapter_of(participant) for participant in app.participants.values()]
            needs_no_url = role == "worker" and all(adapters) and not connection.settings.database_url
            service = adapters[0] if needs_no_url else None
            environment = connection.environment(may_embed=is_dev, service=service, **limits)
            if observe:
                from sagaflow.process.metrics import HEARTBEAT_INTERVAL, Metrics

                metrics = environment.observer = Metrics()

                async def heartbeat() -> None:
                    is_up = ready.is_set() and not stop.is_set()
                    metrics.heartbeat(ready=is_up and environment.transport.is_consuming and not is_paused())

                background_tasks.every(HEARTBEAT_INTERVAL, heartbeat)
            async with serve(
                app, environment, sagas="sagas" in names, participants="participants" in names, grace=grace
            ):
                ready.set()
                # Handling messages creates many short-lived objects but few reference cycles, so collect garbage
                # less often than Python's default of every 700 allocations.
                gc.freeze()
                gc.set_threshold(50_000)
                url = None if dashboard_port is None else dashboard.serve_for_dev(connection, dashboard_port)
                if greet:
                    tell(welcome(target, app, connection, url))
                event = "process ready" if parent_link and not is_dev else "ready"
                log.info(event, namespace=environment.namespace, **names)
                if parent_link:
                    parent_link.report(StartupStatus.READY)
                await stop.wait()
                log.info("draining", grace=grace)

        serving = asyncio.create_task(serve_until_stopped())
        shutdown.on_request = request_stop
        await asyncio.wait([serving])
        failed = not serving.cancelled() and serving.exception()
        exit_within(EXIT_TIMEOUT, Exit.ERROR if failed else Exit.OK)
        if parent_link and isinstance(failed, ConfigurationError | Unavailable):
            parent_link.report(StartupStatus.CANNOT_CONNECT)
        if failed:
            raise failed
        log.info("exiting")

    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        runner.run(main())


def _names(app: App, target: str, role: str) -> dict[str, list[str]]:
    names = {kind: list(getattr(app, kind)) for kind in _KINDS_BY_ROLE[role]}
    if not any(names.values()):
        other = "worker" if app.participants else "orchestrator"
        instead = f", or run what it has with `sagaflow {other} {target}`" if app.sagas or app.participants else ""
        raise ConfigurationError(
            f'"{target}" has no {" or ".join(names)}, so there is nothing to run. '
            f"List them in App({', '.join(f'{kind}=[...]' for kind in names)}){instead}."
        )
    return names


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop
