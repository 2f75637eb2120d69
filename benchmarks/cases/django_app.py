"""The ledger workload through Django's ORM. Run as a program, it is a client that needs no sagaflow."""

import asyncio
import os
from contextlib import nullcontext
from urllib.parse import urlsplit

import django as framework
from django.conf import settings
from django.db import models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from benchmarks import load
from benchmarks.orders import ROWS, Order, Outcome, bookings, expected_outcome
from benchmarks.workloads import STEPS, Done, order, result_of
from sagaflow import App, Participant, Step, TxContext
from sagaflow.django import django

url = urlsplit(os.environ["SAGAFLOW_DATABASE_URL"])
login = {"NAME": url.path[1:], "USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None, **login}})
framework.setup()
bookkeeper = Participant("bench", db=django())


class Ledger(models.Model):
    n: "models.IntegerField[int, int]" = models.IntegerField()

    class Meta:
        app_label, db_table = "bench", "ledger"


def book(cmd: Order) -> None:
    Ledger._default_manager.filter(pk=cmd.number % ROWS).update(n=models.F("n") + 1)


def register(step: Step[Order, Done]) -> None:
    @bookkeeper.action(step, transactional=True)
    def do(cmd: Order, ctx: TxContext[None, BaseDatabaseWrapper]) -> Done:
        done = result_of(step, cmd)
        book(cmd)
        return done

    @bookkeeper.compensation(step, transactional=True)
    def undo(cmd: Order, done: Done, ctx: TxContext[None, BaseDatabaseWrapper]) -> None:
        book(cmd)


for each in STEPS:
    register(each)

app = App(sagas=[order], participants=[bookkeeper])


def book_directly(placed: Order) -> Outcome:
    """The transactions of one order, and nothing else."""
    for _ in range(bookings(placed.number)):
        with transaction.atomic():
            book(placed)
    return expected_outcome(placed.number)


if __name__ == "__main__":
    load.serve(nullcontext(lambda placed: asyncio.to_thread(book_directly, placed)))
