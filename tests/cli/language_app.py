"""Sagas that wait: for a signal, a child and a lock. NEXT_RELEASE stands for an edit to this file."""

import os

from pydantic import BaseModel

from sagaflow import App, Participant, Saga, Signal, Step


class Approval(BaseModel):
    ok: bool


approval = Signal("approval", Approval)
book = Step("desk.book", dict, keep="it is only noted")
desk = Participant("desk")


@desk.action(book)
async def note(cmd, ctx):
    pass


review = Saga("review", dict).wait(approval, require=lambda given: given.ok, timeout=3600)
claim = Saga("claim", dict).lock(lambda claim: "desk").step(review, parallel="first").step(book, parallel="first")
app = App(
    sagas={
        "": [claim],
        "edited": [claim.sleep(1)],
        "replaced": [Saga("claim", dict, version=2).step(book), review],
        "added": [claim, Saga("claim", dict, version=2).step(book)],
    }[os.environ.get("NEXT_RELEASE", "")],
    participants=[desk],
)
