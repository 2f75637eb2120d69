"""An app whose process sends itself SIGKILL at the point that DIE_AT names."""

import os
import signal

from sagaflow import App
from sagaflow.core.engine import transition
from sagaflow.core.inbox import leases
from sagaflow.store.postgres.database import Postgres
from sagaflow.transport.rabbitmq.broker import RabbitMQ
from sagaflow.transport.receiver import Receiver
from tests.site import Shop, saga

POISON = 3
sagas = [saga(mode, mode=mode) for mode in ("orchestrated", "choreographed")]
shop = Shop(transactional=True)
app = App(sagas=sagas, participants=[shop.participant])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_before(owner, name, is_the_moment):
    original = getattr(owner, name)
    setattr(owner, name, lambda _, *args: die() if is_the_moment(*args) else original(_, *args))


def doom_its_ack(route, handle, delivery):
    if b'"outcome":"done"' in delivery.body:
        delivery.ack = die


if point := os.environ.get("DIE_AT"):
    leases.LEASE = 1.0
    transition.FIRST_RESEND = 1.0 if point in ("publish", "ack") else 300
    match point:
        case "commit":
            die_before(Postgres, "write", lambda name, namespace, rows: name == "save_runs" and "shop.b" in rows[0])
        case "publish":
            die_before(RabbitMQ, "publish", lambda route, body: route.key == "do.b")
        case "ack":
            die_before(Receiver, "_receive", doom_its_ack)
        case "reply":
            die_before(RabbitMQ, "publish", lambda route, body: b'"outcome":"done"' in body)
        case "poison":
            shop.on["a"] = lambda cmd, ctx: die() if cmd.n == POISON else None
