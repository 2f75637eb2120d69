"""Handlers for any generated saga. The state machine tells each call how to behave.

They are honest, but know only what the outside service tells them.
"""

from pydantic import BaseModel

from sagaflow import App, Failed, Participant, Retry, RunCompensated, RunCompleted, RunStopped, Step, TryAgain
from tests.core.driver import Receipt

BEHAVIOURS = ["succeed", "fail", "decline", "raise", "raise_after_effect", "try_again", "bad_input", "bad_result"]
"""`fail` is a plain `Failed`, raised before the service is called. `decline` is the service's refusal of the key."""


class Sold(BaseModel):
    """Every action emits it."""


class Booked(BaseModel):
    """The subscriber of `Sold` emits it."""


EVENTS = [Sold, Booked, RunCompleted, RunCompensated, RunStopped]


class Service:
    """The outside service. It applies each key once, and refuses a dead key for ever."""

    def __init__(self):
        self.applied, self.dead = set(), set()

    def call(self, key, *, declines):
        if key not in self.applied and (declines or key in self.dead):
            self.dead.add(key)
            raise Failed("declined", certain=True)
        self.applied.add(key)


def steps_of(saga):
    sources = [stage.source for each in App(sagas=[saga]).all_sagas() for stage in each.stages.values()]
    return list({step.contract: step for step in sources if isinstance(step, Step)}.values())


def app_for(saga, service, *, transactional=(), reconciling=(), events=False):
    """`transactional` holds pairs of a contract and a role, and events. `reconciling` holds contracts."""
    shop, books = Participant("shop"), Participant("books")
    for step in steps_of(saga):
        result = Receipt(ref="r1") if step.result.model is Receipt else None
        in_tx = (step.contract, "action") in transactional
        shop.action(step, transactional=in_tx)(_handler(service, in_tx, result, Sold if events else None))
        if not (step.keep or step.irreversible):
            in_tx = (step.contract, "compensation") in transactional
            shop.compensation(step, transactional=in_tx)(_handler(service, in_tx))
        if step.contract in reconciling and (step.contract, "action") not in transactional:
            shop.reconcile(step)(_reconciler(service, result))
    for event in EVENTS if events else ():
        handler = _handler(service, event in transactional, emits=Booked if event is Sold else None)
        books.on(event, transactional=event in transactional, retry=Retry(2), deadline=25)(handler)
    return App(sagas=[saga], participants=[shop, books] if events else [shop])


def _handler(service, transactional, result=None, emits=None):
    async def handle(*arguments):
        ctx = arguments[-1]
        if emits:
            ctx.emit(emits())
        match ctx.behaviour:
            case "fail":
                raise Failed("no")
            case "raise":
                raise ConnectionError("the service was not reached")
            case "try_again" | "bad_input":  # The input has been decoded by now, so it is too late to refuse it.
                raise TryAgain("busy")
            case "decline" if transactional:
                raise Failed("declined", certain=True)
        if not transactional:
            service.call(ctx.idempotency_key, declines=ctx.behaviour == "decline")
        return "not a receipt" if ctx.behaviour == "bad_result" else result

    return handle


def _reconciler(service, result):
    async def reconcile(order, ctx):
        if ctx.behaviour in ("raise", "raise_after_effect"):
            raise ConnectionError("the service was not reached")
        service.call(ctx.idempotency_key, declines=True)
        return result

    return reconcile
