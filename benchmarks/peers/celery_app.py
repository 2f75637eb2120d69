"""The saga as a Celery chain. A refusal begins a second chain, of compensations.

Celery keeps no state of a run, and with its defaults it uses a classic queue and no publisher confirms.
"""

import os
import sys
from typing import Any

from celery import Celery, chain, signals
from celery.exceptions import Ignore

from benchmarks.orders import STEP_NAMES, is_refused
from benchmarks.peers.handlers import Json, perform_blocking

app = Celery("bench", broker=os.environ["SAGAFLOW_BROKER_URL"], backend="rpc://")
app.conf.update(
    task_default_queue=os.environ["SAGAFLOW_NAMESPACE"],
    task_acks_late=True,  # Otherwise a task is lost with its worker.
    worker_prefetch_multiplier=64,
    worker_enable_remote_control=False,
    broker_heartbeat=0,
)


@app.task(bind=True)
def act(task: Any, outcome: Json, step: str, order: Json) -> Json:
    if is_refused(order["number"], step):
        done = STEP_NAMES[: STEP_NAMES.index(step)]
        send(compensate, done[::-1], {**outcome, "status": "compensated"}, order, task.request.reply_to)
        raise Ignore
    result = perform_blocking(step, order)
    return {**outcome, "charged": result["number"]} if step == "charge" else outcome


@app.task
def compensate(outcome: Json, step: str, order: Json) -> Json:
    perform_blocking(f"undo-{step}", order)
    return outcome


def send(task: Any, steps: tuple[str, ...], outcome: Json, order: Json, reply_to: str) -> None:
    """Only the last task of the chain sends its result, under the order's number."""
    links = [task.s(step, order).set(ignore_result=True) for step in steps]
    links[-1].set(ignore_result=False, task_id=str(order["number"]), reply_to=reply_to)
    chain(links).apply_async((outcome,))


@signals.worker_ready.connect
def announce(**details: object) -> None:
    print('"ready"', file=sys.__stderr__, flush=True)
