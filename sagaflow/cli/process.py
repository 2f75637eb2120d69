"""One orchestrator or worker process, from its start to its exit."""

import asyncio
import gc
import os
from collections.abc import Callable
from contextlib import suppress

from sagaflow.cli.exits import Exit
from sagaflow.cli.loading import load_app
from sagaflow.cli.shutdown import Shutdown, exit_within
from sagaflow.cli.site import Site
from sagaflow.cli.supervisor import Lifeline
from sagaflow.core.app import App
from sagaflow.core.errors import ConfigurationError
from sagaflow.logs import get_logger
from sagaflow.runtime.process import serve

CLOSING = 10.0
"""How long after the grace period a process may take to close its connections and lifespans."""
EXITING = 2.0
"""How long the interpreter may then take, for exit hooks and threads."""


def run(
    role: str,
    target: str,
    site: Site,
    shutdown: Shutdown,
    grace: float,
    lifeline: Lifeline | None,
    limits: dict[str, int],
) -> None:
    app = load_app(target)
    sagas = role == "orchestrator"
    names = _names(app, target, sagas=sagas)
    log = get_logger(role=role, pid=os.getpid())

    async def main() -> None:
        loop, ready, stop = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        def request_stop() -> None:
            exit_within(grace + CLOSING, Exit.OK)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(stop.set)
                loop.call_soon_threadsafe(lambda: ready.is_set() or life.cancel())

        async def live() -> None:
            environment = site.environment(**limits)
            async with serve(app, environment, sagas=sagas, participants=not sagas, grace=grace):
                ready.set()
                # Messages make many short-lived objects and few cycles. The default would collect every 700.
                gc.freeze()
                gc.set_threshold(50_000)
                log.info("process ready" if lifeline else "ready", namespace=environment.namespace, **names)
                if lifeline:
                    lifeline.report_ready()
                await stop.wait()
                log.info("draining", grace=grace)

        life = asyncio.create_task(live())
        shutdown.on_request = request_stop
        await asyncio.wait([life])
        failed = not life.cancelled() and life.exception()
        exit_within(EXITING, Exit.ERROR if failed else Exit.OK)
        if failed:
            raise failed
        log.info("exiting")

    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        runner.run(main())


def _names(app: App, target: str, *, sagas: bool) -> dict[str, list[str]]:
    kind, names = ("sagas", list(app.sagas)) if sagas else ("participants", list(app.participants))
    if not names:
        other = "worker" if sagas else "orchestrator"
        instead = f", or run what it has with `sagaflow {other} {target}`" if app.sagas or app.participants else ""
        raise ConfigurationError(
            f'"{target}" has no {kind}, so there is nothing to run. List them in App({kind}=[...]){instead}.'
        )
    return {kind: names}


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop
