"""An app whose one handler always raises."""

from sagaflow import App, Participant, Retry, Saga, Step

charge = Step("payments.charge", int, keep="it never works")
payments = Participant("payments")


@payments.action(charge)
async def break_down(cmd, ctx):
    raise RuntimeError("out of order")


app = App(sagas=[Saga("pay", int, retry=Retry(1)).step(charge)], participants=[payments])
