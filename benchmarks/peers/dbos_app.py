"""The saga as a DBOS workflow behind HTTP. Its arguments are a host and a port.

A request runs the workflow directly, which is faster than a DBOS queue. The workflow is a plain function on a
thread, because DBOS's own database calls block.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import uvloop
from aiohttp import web
from dbos import DBOS

from benchmarks.orders import STEP_NAMES, is_refused
from benchmarks.peers.handlers import CONNECTIONS, DATABASE_URL, Json, perform_blocking


class Refused(Exception):
    pass


@DBOS.step()
def act(step: str, order: Json) -> Json:
    if is_refused(order["number"], step):
        raise Refused
    return perform_blocking(step, order)


@DBOS.step()
def compensate(step: str, order: Json) -> Json:
    return perform_blocking(f"undo-{step}", order)


@DBOS.workflow()
def run_saga(order: Json) -> Json:
    results, status = {}, "completed"
    try:
        for step in STEP_NAMES:
            results[step] = act(step, order)
    except Refused:
        status = "compensated"
        for step in reversed(results):
            compensate(step, order)
    return {"status": status, "charged": results["charge"]["number"]}


def main(host: str, port: str) -> None:
    settings = {"system_database_url": DATABASE_URL, "executor_id": port, "log_level": "WARNING", "enable_otlp": False}
    DBOS(config={"name": "bench", **settings})
    DBOS.launch()
    threads = ThreadPoolExecutor(CONNECTIONS)

    async def place(request: web.Request) -> web.Response:
        outcome = await asyncio.get_running_loop().run_in_executor(threads, run_saga, await request.json())
        return web.json_response(outcome)

    app = web.Application()
    app.router.add_post("/", place)
    web.run_app(app, host=host, port=int(port), access_log=None, handle_signals=False, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main(*sys.argv[1:])
